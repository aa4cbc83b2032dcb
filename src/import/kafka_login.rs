//! The login to Kafka, from `sasl.jaas.config` and the properties around it.

use super::Translation;
use super::client::{set_property, set_secret_property};
use super::jaas::Jaas;
use super::text::Text;
use crate::config::SASL_MECHANISMS;

const JAAS: &str = "sasl.jaas.config";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const SERVICE: &str = "sasl.kerberos.service.name";
const BY_HAND: &str = "set [kafka.properties] by hand, as docs/reference/access.md shows";
const IAM_HANDLER: &str = "IAMOAuthBearerLoginCallbackHandler";

/// The properties that name classes, and those classes whose work binwake does.
const CLASSES: [(&str, &str); 3] = [
    (
        "sasl.login.callback.handler.class",
        "OAuthBearerLoginCallbackHandler JaasClientOauthLoginCallbackHandler \
         IAMOAuthBearerLoginCallbackHandler",
    ),
    (
        "sasl.client.callback.handler.class",
        "IAMClientCallbackHandler IAMOAuthBearerLoginCallbackHandler \
         OAuthBearerSaslClientCallbackHandler",
    ),
    (
        "sasl.oauthbearer.jwt.retriever.class",
        "DefaultJwtRetriever ClientCredentialsJwtRetriever FileJwtRetriever",
    ),
];

/// Options that only tune Java, or ask for what binwake does anyway.
const UNNEEDED: &str = "awsDebugCreds awsMaxRetries awsMaxBackOffTimeMs awsAddDefaultProviders \
    useKeyTab storeKey doNotPrompt refreshKrb5Config renewTGT renewTicket useTicketCache client debug \
    isInitiator ssl.protocol ssl.truststore.type oauth.ssl.truststore.type oauth.username.claim \
    oauth.connect.timeout.seconds oauth.read.timeout.seconds oauth.http.retries \
    oauth.http.retry.pause.millis oauth.max.token.expiry.seconds oauth.access.token.is.jwt \
    oauth.enable.metrics oauth.include.accept.header";

#[derive(Clone, Copy, PartialEq)]
enum LoginKind {
    Password,
    OAuth,
    Iam,
    Kerberos,
}

pub(super) fn translate(state: &mut Translation, prefix: &str) {
    let mut login = JaasLogin { state, prefix, jaas: Jaas::default(), is_hidden: false };
    let has_jaas = login.read_jaas();
    let (is_iam, mechanism) = (login.has_iam_handler(), login.own("sasl.mechanism"));
    let word = mechanism.as_ref().and_then(|it| it.resolve().ok());
    if word.as_deref().is_some_and(|it| !SASL_MECHANISMS.contains(&it.trim())) {
        return login.lacks("sasl.mechanism", format!("binwake has no such login: {BY_HAND}"));
    }
    let kind = match (login.jaas.module.as_str(), word.as_deref().map(str::trim)) {
        ("IAMLoginModule", _) | (_, Some("AWS_MSK_IAM")) => LoginKind::Iam,
        _ if is_iam => LoginKind::Iam,
        ("OAuthBearerLoginModule", _) | ("", Some("OAUTHBEARER")) => LoginKind::OAuth,
        ("Krb5LoginModule", _) | ("", Some("GSSAPI")) => LoginKind::Kerberos,
        // It is Java's default mechanism.
        ("", None) if login.state.connector.has(&login.name(SERVICE)) => LoginKind::Kerberos,
        ("PlainLoginModule" | "ScramLoginModule" | "", _) => LoginKind::Password,
        _ => return login.lacks(JAAS, format!("binwake has no such login module: {BY_HAND}")),
    };
    let mechanism = match kind {
        LoginKind::Password => mechanism,
        LoginKind::OAuth => Some(Text::literal("OAUTHBEARER")),
        LoginKind::Iam => Some(Text::literal("AWS_MSK_IAM")),
        LoginKind::Kerberos => Some(Text::literal("GSSAPI")),
    };
    login.set("sasl.mechanism", mechanism);
    match kind {
        LoginKind::Password if !has_jaas => {}
        LoginKind::Password => login.password(),
        LoginKind::OAuth => login.oauth(),
        LoginKind::Iam => login.iam(),
        LoginKind::Kerberos => login.kerberos(),
    }
    login.tell_of_the_rest(kind);
}

struct JaasLogin<'a> {
    state: &'a mut Translation,
    prefix: &'a str,
    jaas: Jaas,
    /// The whole of `sasl.jaas.config` is a reference that cannot be followed here.
    is_hidden: bool,
}

impl JaasLogin<'_> {
    fn read_jaas(&mut self) -> bool {
        let name = self.name(JAAS);
        let Some(written) = self.state.connector.written(&name) else { return false };
        let whole = self.state.connector.parse(&name, written.trim());
        let is_elsewhere = !written.contains("LoginModule") && whole.as_literal().is_none();
        let text = if is_elsewhere { whole.resolve().unwrap_or_default() } else { written };
        (self.jaas, self.is_hidden) = (Jaas::parse(&text), text.is_empty());
        true
    }

    /// Tells of the classes that binwake has nothing like, too.
    fn has_iam_handler(&mut self) -> bool {
        let mut is_iam = false;
        for (key, known) in CLASSES {
            let Some(class) = self.state.connector.plain(&self.name(key)) else { continue };
            let class = class.rsplit('.').next().unwrap_or_default();
            is_iam |= class == IAM_HANDLER;
            if !known.split(' ').any(|it| it == class) {
                let why = "binwake runs no Java classes: have a program keep a token in a file";
                self.lacks(key, format!("{why}, and {BY_HAND}"));
            }
        }
        is_iam
    }

    fn password(&mut self) {
        for option in ["username", "password"] {
            let value = self.jaas.take(option);
            self.set_secret(&format!("sasl.{option}"), JAAS, value);
        }
    }

    /// Apache's options come first in each list, and then Strimzi's.
    fn oauth(&mut self) {
        let file = self.option("oauth.access.token.location");
        let file = file.map(|path| Text::literal("file:").join(&path));
        let endpoint = self.option("oauth.token.endpoint.uri");
        let Some(url) = file.or(endpoint).or(self.own(URL)) else {
            return self.lacks_anywhere(format!("no token endpoint or file is named: {BY_HAND}"));
        };
        let is_file = url.resolve().unwrap_or_else(|_| url.template()).starts_with("file:");
        match url.as_literal().filter(|it| it.contains(['@', '?'])) {
            Some(with_secret) => self.set_secret(URL, URL, Some(with_secret)),
            None => self.set(URL, Some(url)),
        }
        for (part, options) in
            [("id", "clientId oauth.client.id"), ("secret", "clientSecret oauth.client.secret")]
        {
            let own = format!("sasl.oauthbearer.client.credentials.client.{part}");
            let (key, option) =
                (format!("sasl.oauthbearer.client.{part}"), self.jaas.take(options));
            match self.state.connector.written(&self.name(&own)) {
                _ if is_file => {}
                Some(value) => self.set_secret(&key, &own, Some(value)),
                None => self.set_secret(&key, JAAS, option),
            }
        }
        let scope = self.own("sasl.oauthbearer.scope").or(self.option("scope oauth.scope"));
        self.set("sasl.oauthbearer.scope", scope);
        self.copy("oauth.audience", "sasl.oauthbearer.audience");
        let extensions = ["extension_", "oauth.sasl.extension."].map(|it| self.jaas.take_below(it));
        let list =
            Vec::from_iter(extensions.concat().iter().map(|(key, it)| format!("{key}={it}")));
        let list = self.text(&list.join(","));
        self.set("sasl.oauthbearer.extensions", list);
        self.copy(
            "ssl.truststore.location oauth.ssl.truststore.location",
            "https.truststore.location",
        );
        self.copy_secret(
            "ssl.truststore.password oauth.ssl.truststore.password",
            "https.truststore.password",
        );
    }

    fn iam(&mut self) {
        let profile = self.option("awsProfileName");
        // Amazon's library tries the profile first, and then never gets to the role.
        if profile.is_some() && self.jaas.take("awsRoleArn").is_some() {
            self.jaas.take_below("aws");
        }
        self.set("sasl.aws.profile", profile);
        self.copy("awsRoleArn", "sasl.aws.role.arn");
        self.copy("awsRoleSessionName", "sasl.aws.role.session.name");
        self.jaas.options.retain(|(name, value)| name != "awsStsRegion" || value != "aws-global");
        self.copy("awsStsRegion", "sasl.aws.sts.region");
        self.copy_secret("awsRoleExternalId", "sasl.aws.role.external.id");
        self.copy_secret("awsRoleAccessKeyId", "sasl.aws.access.key.id");
        self.copy_secret("awsRoleSecretAccessKey", "sasl.aws.secret.access.key");
        self.copy_secret("awsRoleSessionToken", "sasl.aws.session.token");
    }

    fn kerberos(&mut self) {
        let service = self.option("serviceName").or(self.own(SERVICE));
        self.set(SERVICE, service);
        self.copy("principal", "sasl.kerberos.principal");
        let path = self.jaas.take("keyTab");
        let keytab = path
            .and_then(|it| self.text(it.trim_start_matches("file://").trim_start_matches("file:")));
        if keytab.is_none() {
            let why = "no keytab is named: set sasl.kerberos.keytab, or name a ticket cache in KRB5CCNAME";
            self.lacks_anywhere(why.into());
        }
        self.set("sasl.kerberos.keytab", keytab);
    }

    fn tell_of_the_rest(&mut self, kind: LoginKind) {
        self.jaas.take(UNNEEDED);
        // With a quote astray, any other word may be part of a secret.
        let is_name = |name: &&str| ["aws", "oauth.", "ssl."].iter().any(|it| name.starts_with(it));
        let names = self.jaas.options.iter().map(|(name, _)| name.as_str());
        let names = Vec::from_iter(names.filter(is_name).take(5)).join(", ");
        if kind != LoginKind::Password && self.is_hidden {
            self.lacks(JAAS, format!("its options cannot be read here: {BY_HAND}"));
        } else if !names.is_empty() {
            self.lacks(JAAS, format!("binwake has nothing like {names}: {BY_HAND}"));
        } else if !self.jaas.options.is_empty() {
            self.lacks(JAAS, format!("binwake does not know all of its options: {BY_HAND}"));
        }
    }

    fn name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn lacks(&mut self, key: &str, why: String) {
        self.state.connector.unsupported(&self.name(key), why);
    }

    /// For a login whose module may be in a file of the worker's JVM.
    fn lacks_anywhere(&mut self, why: String) {
        let is_written = |key: &&str| self.state.connector.has(&self.name(key));
        self.lacks([JAAS, "sasl.mechanism"].into_iter().find(is_written).unwrap_or(SERVICE), why);
    }

    /// A property beside `sasl.jaas.config`.
    fn own(&mut self, key: &str) -> Option<Text> {
        self.state.connector.text(&self.name(key))
    }

    fn option(&mut self, names: &str) -> Option<Text> {
        self.jaas.take(names).and_then(|value| self.text(&value))
    }

    /// A part of `sasl.jaas.config`, unless it is empty or only Connect can tell it.
    fn text(&mut self, part: &str) -> Option<Text> {
        let text = self.state.connector.parse(&self.name(JAAS), part);
        if text.is_foreign() {
            self.lacks(JAAS, format!("only Connect can ask an option's provider: {BY_HAND}"));
        }
        Some(text).filter(|it| !part.is_empty() && !it.is_foreign())
    }

    fn set(&mut self, key: &str, value: Option<Text>) {
        value.into_iter().for_each(|value| set_property(self.state, key, value));
    }

    fn set_secret(&mut self, key: &str, from: &str, value: Option<String>) {
        let name = self.name(from);
        set_secret_property(self.state, key, &name, value.as_deref());
    }

    fn copy(&mut self, options: &str, key: &str) {
        let value = self.option(options);
        self.set(key, value);
    }

    fn copy_secret(&mut self, options: &str, key: &str) {
        if let Some(value) = self.jaas.take(options) {
            self.set_secret(key, JAAS, Some(value));
        }
    }
}

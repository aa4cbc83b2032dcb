//! TLS and tokens for `[mysql]` and `[registry]`, from the options of JDBC drivers and converters.

use super::Translation;
use super::formats::{option, shared_option};
use super::text::Text;

/// From the weakest to the strongest.
const SSL_MODES: [(&str, &str); 9] = [
    ("disabled", "disabled"),
    ("disable", "disabled"),
    ("preferred", "preferred"),
    ("required", "required"),
    ("trust", "required"),
    ("verify_ca", "verify-ca"),
    ("verify-ca", "verify-ca"),
    ("verify_identity", VERIFY_IDENTITY),
    ("verify-full", VERIFY_IDENTITY),
];
const VERIFY_IDENTITY: &str = "verify-identity";

/// Says whether it is by IAM.
pub(super) fn mysql_login(state: &mut Translation) -> bool {
    let has_iam = aws_iam(state);
    if !has_iam {
        secret(state, "mysql.password", "database.password");
    }
    has_iam
}

pub(super) fn mysql_tls(state: &mut Translation, has_iam: bool) {
    let has_trust_store = mysql_store(state, "truststore", "trustCertificateKeyStore");
    mysql_store(state, "keystore", "clientCertificateKeyStore");
    let names = ["database.ssl.mode", "database.sslMode", "driver.sslMode"];
    let modes = names.into_iter().filter_map(|name| state.connector.word(name, &SSL_MODES));
    let mut mode = modes.max_by_key(|mode| SSL_MODES.iter().position(|it| it.1 == *mode));
    if has_iam && (mode.replace(VERIFY_IDENTITY) != Some(VERIFY_IDENTITY) || !has_trust_store) {
        state.doubts.add(
            "an IAM token goes only to a verified server, so ssl_mode is verify-identity",
            "unless it is an RDS Proxy or the trust store has them, set [mysql] ssl_ca to RDS's \
             authorities, which Amazon publishes as global-bundle.pem",
        );
    }
    state.draft.set_some("mysql.ssl_mode", mode);
}

/// Debezium hands its driver the properties under either prefix.
fn driver_option(state: &Translation, key: &str) -> String {
    let name = format!("driver.{key}");
    if state.connector.has(&name) { name } else { format!("database.{key}") }
}

/// Says whether there is one. `drivers` begins Connector/J's own names for it.
fn mysql_store(state: &mut Translation, store: &str, drivers: &str) -> bool {
    let (mut path, mut password) =
        (format!("database.ssl.{store}"), format!("database.ssl.{store}.password"));
    if !state.connector.has(&path) {
        [path, password] =
            ["Url", "Password"].map(|end| driver_option(state, &format!("{drivers}{end}")));
    }
    let Some(text) = state.connector.text(&path) else { return false };
    let of_url = text.as_literal().and_then(|url| {
        let rest = url.strip_prefix("file:")?;
        let decoded = percent_encoding::percent_decode_str(rest.strip_prefix("//").unwrap_or(rest));
        Some(Text::literal(&decoded.decode_utf8_lossy()))
    });
    state.draft.set(&format!("mysql.ssl_{store}"), &of_url.unwrap_or(text));
    secret(state, &format!("mysql.ssl_{store}_password"), &password);
    true
}

/// Of AWS's JDBC wrapper, of its older driver for MySQL, or of MariaDB's driver.
fn aws_iam(state: &mut Translation) -> bool {
    let [wrapper, older, mariadb] =
        ["wrapperPlugins", "useAwsIam", "credentialType"].map(|key| driver_option(state, key));
    let plugins = state.connector.list(&wrapper);
    let has_plugin = |names: &[&str]| plugins.iter().any(|it| names.contains(&it.as_str()));
    if has_plugin(&["awsSecretsManager", "federatedAuth", "okta"]) {
        let why =
            "of the wrapper's logins, binwake has only iam: set [mysql] password or auth by hand";
        state.connector.unsupported(&wrapper, why);
    }
    let credential = state.connector.plain(&mariadb).map(|it| it.eq_ignore_ascii_case("AWS-IAM"));
    if credential == Some(false) {
        state.connector.unsupported(&mariadb, "set [mysql] user and password by hand");
    }
    let is_asked = state.connector.flag(&older) == Some(true) || credential == Some(true);
    if !is_asked && !has_plugin(&["iam"]) {
        return false;
    }
    state.draft.set("mysql.auth", "aws-iam");
    let mut text = |key| {
        let name = driver_option(state, key);
        state.connector.text(&name)
    };
    let (region, profile) = (text("iamRegion").or_else(|| text("region")), text("awsProfile"));
    let host = text("iamHost").map(|host| match text("iamDefaultPort") {
        Some(port) => host.join(&Text::literal(":")).join(&port),
        None => host,
    });
    for (key, value) in [("region", region), ("profile", profile), ("host", host)] {
        state.draft.set_some(&format!("mysql.aws_{key}"), value.as_ref());
    }
    true
}

/// A literal one comes from a variable that is named after the setting.
fn secret(state: &mut Translation, setting: &str, name: &str) {
    let Translation { connector, draft, .. } = state;
    if let Some(value) = connector.raw(name).filter(|value| !value.is_empty()) {
        let variable = setting.replace("ssl_", "").replace('.', "_").to_ascii_uppercase();
        draft.set_secret(
            setting,
            &connector.parse(name, &value),
            &variable,
            &connector.written_name(name),
        );
    }
}

pub(super) fn registry(state: &mut Translation, sides: &[&str]) {
    let copy = |state: &mut Translation, key: &str, setting: &str, is_secret| {
        let Some(name) = client_option(state, sides, key) else { return false };
        let setting = format!("registry.{setting}");
        if is_secret {
            secret(state, &setting, &name);
        } else {
            let text = state.connector.text(&name);
            state.draft.set_some(&setting, text.as_ref());
        }
        true
    };
    for store in ["truststore", "keystore"] {
        if copy(state, &format!("ssl.{store}.location"), &format!("ssl_{store}"), false) {
            copy(state, &format!("ssl.{store}.password"), &format!("ssl_{store}_password"), true);
            if store == "keystore" {
                copy(state, "ssl.key.password", "ssl_key_password", true);
            }
        }
    }
    for side in sides {
        let name = option(state, side, "schema.registry.ssl.endpoint.identification.algorithm");
        if state.connector.raw(&name).is_some_and(|it| !it.trim().eq_ignore_ascii_case("https")) {
            state.connector.unsupported(&name, "the registry's certificate must name its host");
        }
    }
    let source = client_option(state, sides, "bearer.auth.credentials.source");
    let word = source.as_ref().and_then(|name| state.connector.plain(name));
    let has_token = match word.map(|it| it.to_ascii_uppercase()).as_deref() {
        None | Some("STATIC_TOKEN") => copy(state, "bearer.auth.token", "token", true),
        Some("OAUTHBEARER") => {
            copy(state, "bearer.auth.client.id", "client_id", false);
            copy(state, "bearer.auth.client.secret", "client_secret", true);
            copy(state, "bearer.auth.scope", "scope", false);
            const URL: &str = "bearer.auth.issuer.endpoint.url";
            let url = client_option(state, sides, URL).and_then(|it| state.connector.raw(&it));
            copy(state, URL, "token_url", url.is_some_and(|url| url.contains(['@', '?'])))
        }
        Some(_) => {
            let why = "set [registry] token, or token_url, client_id and client_secret, by hand";
            source.iter().for_each(|name| state.connector.unsupported(name, why));
            false
        }
    };
    if has_token {
        copy(state, "bearer.auth.logical.cluster", "logical_cluster", false);
        copy(state, "bearer.auth.identity.pool.id", "identity_pool", false);
    }
}

/// The property that sets an option of the registry's client, which has two names for each.
fn client_option(state: &mut Translation, sides: &[&str], key: &str) -> Option<String> {
    let bare = shared_option(state, sides, key);
    shared_option(state, sides, &format!("schema.registry.{key}")).or(bare).map(|(name, _)| name)
}

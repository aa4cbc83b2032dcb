//! Where a login's token comes from: an OIDC provider, a file, or a signature for Amazon MSK.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::{Pairs, required, trimmed};
use crate::config::{broker_addresses, read_text, unreadable};
use crate::credentials::{AwsIdentity, AwsRole, OidcClient, Presign, Token, aws_region};
use crate::model::{Fault, Symptom};
use crate::tls::Tls;

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const ID: &str = "sasl.oauthbearer.client.id";
const SECRET: &str = "sasl.oauthbearer.client.secret";
const AUTHORITY: &str = "https.ca.location";
/// As in Amazon's own signers.
const SIGNATURE_LIFE: Duration = Duration::from_secs(900);

pub(in crate::kafka) struct Bearer {
    source: BearerSource,
    /// Sent beside the token (KIP-342).
    pub extensions: Vec<(String, String)>,
}

enum BearerSource {
    Oidc(OidcClient),
    /// With the last token, for when the file is being written.
    File(PathBuf, Mutex<Option<Token>>),
    Iam {
        identity: AwsIdentity,
        region: String,
    },
}

impl Bearer {
    pub(super) fn of_oauth(properties: &Pairs) -> Result<Self, Fault> {
        let (url, get) = (required(properties, URL)?, |name| trimmed(properties, name));
        let source = match url.trim().split_once(':') {
            Some(("file", path)) => {
                let path = path.strip_prefix("//").unwrap_or(path);
                let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
                BearerSource::File(path.into_owned().into(), Mutex::default())
            }
            Some(("http" | "https", _)) => BearerSource::Oidc(OidcClient {
                url: url.trim().to_owned(),
                id: required(properties, ID)?.trim().to_owned(),
                secret: required(properties, SECRET)?,
                scope: get("sasl.oauthbearer.scope"),
                audience: get("sasl.oauthbearer.audience"),
                tls: endpoint_tls(properties)?,
                settings: [URL, ID, SECRET, AUTHORITY],
            }),
            _ => {
                return Err(Fault::invalid(
                    format!("the Kafka property `{URL}` is not a URL"),
                    "write https://host/path for a provider, or file:///path for a token file",
                ));
            }
        };
        let extensions = extensions(&get("sasl.oauthbearer.extensions").unwrap_or_default())?;
        Ok(Self { source, extensions })
    }

    pub(super) fn of_iam(brokers: &str, properties: &Pairs) -> Result<Self, Fault> {
        let get = |name: &str| trimmed(properties, &format!("sasl.aws.{name}"));
        let first = || broker_addresses(brokers).ok()?.into_iter().next();
        let region = get("region").or_else(|| aws_region(&first()?.host)).ok_or_else(|| {
            Fault::invalid(
                "AWS_MSK_IAM needs the cluster's region, which the brokers' names do not tell",
                "set the Kafka property sasl.aws.region, or the variable AWS_REGION",
            )
        })?;
        let mut identity = AwsIdentity { profile: get("profile"), ..AwsIdentity::default() };
        if get("access.key.id").or(get("secret.access.key")).is_some() {
            let part = |name| required(properties, name).map(|it| it.trim().to_owned());
            let id = part("sasl.aws.access.key.id")?;
            identity.key = Some((id, part("sasl.aws.secret.access.key")?, get("session.token")));
        }
        identity.role = get("role.arn").map(|arn| AwsRole {
            arn,
            session_name: get("role.session.name"),
            external_id: get("role.external.id"),
            sts_region: get("sts.region"),
        });
        Ok(Self { source: BearerSource::Iam { identity, region }, extensions: Vec::new() })
    }

    /// It may block on a request.
    pub(in crate::kafka) fn token(&self) -> Result<Token, Fault> {
        let token = match &self.source {
            BearerSource::Oidc(client) => client.token(),
            BearerSource::File(path, last) => match Token::from_file(path, URL) {
                Ok(token) => Ok(last.lock().insert(token).clone()),
                Err(fault) => {
                    last.lock().clone().filter(|it| it.ends > SystemTime::now()).ok_or(fault)
                }
            },
            BearerSource::Iam { identity, region } => iam_token(identity, region),
        };
        token.map_err(|fault| fault.with(Symptom::LoginRefused))
    }

    pub(super) fn forget(&self) {
        match &self.source {
            BearerSource::Oidc(client) => client.forget_token(),
            BearerSource::File(..) => {}
            BearerSource::Iam { identity, .. } => identity.forget_credentials(),
        }
    }
}

fn iam_token(identity: &AwsIdentity, region: &str) -> Result<Token, Fault> {
    let signed = identity.presign(&Presign {
        service: "kafka-cluster",
        region,
        host: &format!("kafka.{region}.amazonaws.com"),
        query: &[("Action", "kafka-cluster:Connect")],
        life: SIGNATURE_LIFE,
    })?;
    let agent = concat!("binwake%2F", env!("CARGO_PKG_VERSION"));
    let url = format!("https://{}&User-Agent={agent}", signed.reveal());
    let life = signed.ends.duration_since(SystemTime::now()).unwrap_or_default();
    let token = Token::new(&base64_simd::URL_SAFE_NO_PAD.encode_to_string(url), Some(life));
    Ok(token.expect("base64 is one word"))
}

/// The provider has authorities of its own, and is shown no certificate.
fn endpoint_tls(properties: &Pairs) -> Result<Tls, Fault> {
    let path = trimmed(properties, AUTHORITY).filter(|path| path != "probe");
    let read = |path: String| {
        let fix = "give the path of a PEM file that this user may read";
        let named = format!("the Kafka property `{AUTHORITY}`");
        read_text(path.as_ref()).map_err(|error| unreadable(named, &error, fix))
    };
    let pem = trimmed(properties, "https.ca.pem").map(Ok).or(path.map(read)).transpose()?;
    let as_for_brokers = [
        ("security.protocol", Some("ssl".into())),
        ("ssl.ca.pem", pem),
        ("ssl.truststore.location", trimmed(properties, "https.truststore.location")),
        ("ssl.truststore.password", required(properties, "https.truststore.password").ok()),
    ];
    let given = as_for_brokers.into_iter().filter_map(|(name, it)| Some((name.into(), it?)));
    Tls::from_properties(&Vec::from_iter(given)).map(Option::unwrap_or_default).map_err(|fault| {
        Fault::invalid(
            format!(
                "the Kafka properties that begin with `https.` give no certificate. They are read \
                 like those with `ssl.`: {}",
                fault.what
            ),
            "give the authority that signed the token endpoint's certificate: a PEM file in \
             https.ca.location, or a store in https.truststore.location with https.truststore.password",
        )
    })
}

/// RFC 7628 sets their characters, so that none can end its field and begin another.
fn extensions(list: &str) -> Result<Vec<(String, String)>, Fault> {
    let parse = |pair: &str| {
        let (key, value) = pair.split_once('=').map(|(key, it)| (key.trim(), it.trim()))?;
        let is_key = !matches!(key, "" | "auth") && key.bytes().all(|it| it.is_ascii_alphabetic());
        let is_value = !value.is_empty() && value.bytes().all(|it| matches!(it, b' '..=b'~'));
        (is_key && is_value).then(|| (key.to_owned(), value.to_owned()))
    };
    // A value may be a list itself, whose commas librdkafka's users escape.
    let mut pairs = Vec::<String>::new();
    for part in list.split(',').filter(|part| !part.trim().is_empty()) {
        match pairs.last_mut().filter(|last| last.ends_with('\\') || !part.contains('=')) {
            Some(last) => *last = format!("{},{part}", last.trim_end_matches('\\')),
            None => pairs.push(part.into()),
        }
    }
    pairs.iter().map(|pair| parse(pair)).collect::<Option<_>>().ok_or_else(|| {
        Fault::invalid(
            "the Kafka property `sasl.oauthbearer.extensions` cannot be read",
            "write it as logicalCluster=lkc-123,identityPoolId=pool-abc: names of letters, other \
             than `auth`, and values of ASCII",
        )
    })
}

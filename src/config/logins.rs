//! The keys for logging in with a token: to MySQL by AWS's IAM, and to the registry.

use std::path::PathBuf;

use super::kind::choice;
use super::reader::KeyReader;
use super::unused::is_set;
use super::{Address, Secret};
use crate::model::Fault;

choice!(MysqlAuth: Password, AwsIam);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AwsIam {
    pub region: Option<String>,
    pub profile: Option<String>,
    /// What tokens are made for, in place of the host that is connected to.
    pub host: Option<Address>,
}

impl AwsIam {
    pub(super) fn read(file: &KeyReader, port: u16) -> Result<Option<Self>, Fault> {
        let iam = Self {
            region: file.parsed("mysql.aws_region", |it| word(it, "eu-west-1"))?,
            profile: file.optional("mysql.aws_profile")?,
            host: file.parsed("mysql.aws_host", |it| Address::parse(it, port))?,
        };
        Ok((file.get::<MysqlAuth>("mysql.auth")? == MysqlAuth::AwsIam).then_some(iam))
    }
}

/// How the registry learns who we are, other than by a user or a certificate.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BearerSettings {
    pub source: TokenSource,
    /// Those that Confluent Cloud wants beside a token.
    pub headers: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TokenSource {
    Given(Secret),
    Endpoint {
        /// It may hold a secret.
        url: Secret,
        client_id: String,
        client_secret: Secret,
        scope: Option<String>,
        authorities: Option<PathBuf>,
    },
}

impl BearerSettings {
    pub(super) fn read(file: &KeyReader) -> Result<Option<Self>, Fault> {
        const URL: &str = "registry.token_url";
        let mut logins = vec!["registry.user", "registry.token", URL];
        logins.retain(|name| is_set(file, name));
        if let [one, other, ..] = logins[..] {
            let fix = "keep one: a request has only one login";
            return Err(file.fault(other, &format!("and {one} are both set"), fix));
        }
        // Rendered in any case, so that a missing variable or file is told.
        let (token, url) = (file.secret("registry.token")?, file.secret(URL)?);
        let client_secret = file.secret("registry.client_secret")?;
        let source = match logins[..] {
            ["registry.token"] => TokenSource::Given(token),
            [URL] => TokenSource::Endpoint {
                url,
                client_id: file.get("registry.client_id")?,
                client_secret,
                scope: file.optional("registry.scope")?,
                authorities: file.optional("registry.token_ssl_ca")?,
            },
            _ => return Ok(None),
        };
        let mut headers = Vec::new();
        for (header, name, example) in [
            ("target-sr-cluster", "registry.logical_cluster", "lsrc-abc123"),
            ("Confluent-Identity-Pool-Id", "registry.identity_pool", "pool-Ab12"),
        ] {
            headers.extend(file.parsed(name, |it| word(it, example))?.map(|it| (header, it)));
        }
        Ok(Some(Self { source, headers }))
    }
}

/// It goes into a header or a host's name.
fn word(text: &str, example: &str) -> Result<String, String> {
    match text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_,".contains(&byte)) {
        true => Ok(text.to_owned()),
        false => Err(format!("write one word, such as {example}")),
    }
}

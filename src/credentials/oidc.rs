//! Gets tokens by OAuth's grant of client credentials (RFC 6749, section 4.4).

use std::time::{Duration, SystemTime};

use serde_json::Value;
use ureq::http::{Request, Uri};

use super::cache::Cache;
use super::{Token, http};
use crate::model::Fault;
use crate::tls::{self, Tls, TlsFailure};

static TOKENS: Cache<OidcClient, Token> = Cache::new();

/// Not `Debug`: it holds the secret.
#[derive(Clone, PartialEq)]
pub(crate) struct OidcClient {
    pub url: String,
    pub id: String,
    pub secret: String,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub tls: Tls,
    /// The settings of the URL, the id, the secret and the authority, as messages name them.
    pub settings: [&'static str; 4],
}

impl OidcClient {
    pub(crate) fn token(&self) -> Result<Token, Fault> {
        TOKENS.get(self, SystemTime::now, || self.fetch().map(|token| (token.clone(), token.ends)))
    }

    /// For when a server has turned the token down.
    pub(crate) fn forget_token(&self) {
        TOKENS.forget(self);
    }

    fn fetch(&self) -> Result<Token, Fault> {
        let [url, id, secret, _] = self.settings;
        let optional = [("scope", &self.scope), ("audience", &self.audience)];
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .extend_pairs(optional.iter().filter_map(|(name, it)| Some((name, it.as_ref()?))))
            .finish();
        let basic = base64_simd::STANDARD.encode_to_string(format!("{}:{}", self.id, self.secret));
        let request = Request::post(&self.url)
            .header("Authorization", format!("Basic {basic}"))
            .header("Accept", "application/json")
            .header("Content-Type", "application/x-www-form-urlencoded")
            .body(form.as_bytes());
        let tls = tls::for_ureq(&self.tls)?;
        let answer = request.map_err(Into::into).and_then(|request| http::send(request, tls));
        let answer = answer.map_err(|error| self.no_answer(&error))?;
        let body: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        // Microsoft's first endpoint gives the number as a string.
        let life = &body["expires_in"];
        let life = life.as_u64().or_else(|| life.as_str()?.parse().ok()).map(Duration::from_secs);
        let token = body["access_token"].as_str().and_then(|text| Token::new(text, life));
        if let Some(token) = token.filter(|_| answer.status().is_success()) {
            return Ok(token);
        }
        let words = ["error", "error_description"].map(|key| body[key].as_str().unwrap_or(""));
        let words = format!("{} {}", answer.status(), words.join(" "));
        let words = http::quote(&words, &[&basic, &self.secret]);
        let what = format!("{} gives client {} no token: {words}", self.endpoint(), self.id);
        Err(match answer.status().as_u16() {
            408 | 425 | 429 | 500.. => Fault::unavailable(what, "look at the endpoint's log"),
            400 | 401 | 403 => Fault::refused(
                what,
                format!(
                    "check {id}, {secret} and the scope, and let that client use the grant \
                     client_credentials"
                ),
            ),
            _ => Fault::refused(
                what,
                format!("set {url} to the provider's `token_endpoint`, without a redirect"),
            ),
        })
    }

    /// Without a password or a query, which may be secret.
    fn endpoint(&self) -> String {
        let address = self.url.parse::<Uri>().ok().and_then(|url| {
            let server = url.authority()?.as_str().rsplit('@').next()?;
            Some(format!(" {server}{}", url.path()))
        });
        format!("the token endpoint{}", address.unwrap_or_default())
    }

    fn no_answer(&self, error: &ureq::Error) -> Fault {
        let [url, _, _, authority] = self.settings;
        let what = format!("cannot reach {}: {error}", self.endpoint());
        match (error, TlsFailure::in_words(&error.to_string())) {
            (ureq::Error::Http(_) | ureq::Error::BadUri(_), _) => {
                Fault::invalid(format!("{url} is not a URL"), "write it as https://host/path")
            }
            (_, Some(TlsFailure::ServerUntrusted)) => Fault::refused(
                what,
                format!(
                    "set {authority} to the authority that signed its certificate, and write in \
                     {url} a name that the certificate has"
                ),
            ),
            _ => Fault::unavailable(what, format!("check that it runs, and that {url} is right")),
        }
    }
}

//! Sends one request to an issuer of credentials.

use std::time::Duration;

use ureq::http::{Request, Response};
use ureq::tls::TlsConfig;
use ureq::{Agent, Proxy};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Where there is no instance metadata, its address is silent.
const PLAIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_ANSWER: u64 = 1 << 20;
const LONGEST_QUOTE: usize = 400;

pub(super) fn send(
    request: Request<&[u8]>,
    tls: TlsConfig,
) -> Result<Response<Vec<u8>>, ureq::Error> {
    let is_plain = request.uri().scheme_str() != Some("https");
    let agent: Agent = Agent::config_builder()
        .http_status_as_error(false)
        // A secret goes to the configured address and nowhere else, and past a proxy only in TLS.
        .max_redirects(0)
        .proxy(Proxy::try_from_env().filter(|_| !is_plain))
        .timeout_connect(is_plain.then_some(PLAIN_CONNECT_TIMEOUT))
        .timeout_global(Some(TIMEOUT))
        .user_agent(concat!("binwake/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls)
        .build()
        .into();
    let answer = match request.method().as_str() {
        "GET" => agent.run(request.map(drop)),
        _ => agent.run(request),
    };
    let (head, mut body) = answer?.into_parts();
    Ok(Response::from_parts(head, body.with_config().limit(LONGEST_ANSWER).read_to_vec()?))
}

/// An issuer's own words, fit for one line of a log.
pub(super) fn quote(words: &str, secrets: &[&str]) -> String {
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let words = secrets.fold(words.to_owned(), |words, secret| words.replace(secret, "***"));
    let line = Vec::from_iter(words.split_whitespace()).join(" ");
    line[..line.floor_char_boundary(LONGEST_QUOTE)].to_owned()
}

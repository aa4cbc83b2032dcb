//! Sends one request, and tells a registry that is down from one that refuses.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use ureq::Agent;

use super::login::{self, RegistryLogin};
use crate::config;
use crate::model::{Cause, Fault, Symptom};
use crate::tls::{self, Tls, TlsFailure, Verify};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const LONGEST_MESSAGE: usize = 300;

pub(super) struct RegistryClient {
    settings: config::RegistrySettings,
    tls: Tls,
    agent: Agent,
    /// The URL that answered last, which is tried first.
    preferred: AtomicUsize,
}

pub(super) struct Response {
    pub url: String,
    pub status: u16,
    /// Null if it is not JSON.
    pub body: Value,
    /// The status and the registry's own words, fit for one line of a log.
    pub message: String,
}

impl Response {
    pub(super) fn unexpected(&self, asked: &str) -> Fault {
        Fault::refused(
            format!("schema registry {} answered {asked} with {}", self.url, self.message),
            "point [registry] url at the root of a Confluent-compatible API, without a redirect. \
             Apicurio has it under /apis/ccompat/v7",
        )
    }
}

impl RegistryClient {
    pub(super) fn new(settings: &config::RegistrySettings) -> Result<Self, Fault> {
        let tls = Tls::from_files("[registry]", &settings.tls, Verify::AuthorityAndName)
            .map_err(|fault| fault.with(Symptom::RegistryLoginRefused))?;
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            // The password goes to the configured address and nowhere else.
            .max_redirects(0)
            .proxy(None)
            // Requests are rare, and a connection left idle would be found closed.
            .max_idle_connections(0)
            .timeout_global(Some(settings.timeout))
            .user_agent(concat!("binwake/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls::for_ureq(&tls)?)
            .build();
        Ok(Self { settings: settings.clone(), tls, agent: agent.into(), preferred: 0.into() })
    }

    /// A POST if there is a body, else a GET. Goes on to the next URL while one is down.
    pub(super) fn request(&self, path: &str, body: Option<&Value>) -> Result<Response, Fault> {
        let urls = &self.settings.urls;
        let first = self.preferred.load(Ordering::Relaxed);
        let mut index = first;
        loop {
            let outcome = self.ask(&urls[index], path, body);
            let next = (index + 1) % urls.len();
            if next == first || !matches!(&outcome, Err(fault) if fault.cause == Cause::Unavailable)
            {
                self.preferred.store(index, Ordering::Relaxed);
                return outcome;
            }
            index = next;
        }
    }

    fn ask(&self, url: &str, path: &str, body: Option<&Value>) -> Result<Response, Fault> {
        let mut request = ureq::http::Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(format!("{url}{path}"))
            .header("Accept", format!("{MEDIA_TYPE}, application/json"))
            .header("Content-Type", MEDIA_TYPE);
        let login = RegistryLogin::of(&self.settings, &self.tls)?;
        for (name, value) in &login.headers {
            request = request.header(*name, value);
        }
        let exchange = || {
            let mut response = match body {
                Some(body) => self.agent.run(request.body(body.to_string())?),
                None => self.agent.run(request.body(())?),
            }?;
            Ok((response.status(), response.body_mut().read_to_vec()?))
        };
        let (status, bytes) = exchange().map_err(|error| self.no_answer(url, &error))?;
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message = match body["message"].as_str() {
            Some(words) => format!("{status} ({})", on_one_line(words, &login.secrets)),
            None => status.to_string(),
        };
        let what = format!("schema registry {url} answered {message}");
        match status.as_u16() {
            401 => {
                login.note_refusal();
                Err(login::refusal(&self.settings, &what, path).with(Symptom::RegistryLoginRefused))
            }
            403 => Err(login::refusal(&self.settings, &what, path)),
            408 | 425 | 429 | 500.. => Err(Fault::unavailable(what, "look at the registry's log")),
            status => Ok(Response { url: url.to_owned(), status, body, message }),
        }
    }

    fn no_answer(&self, url: &str, error: &ureq::Error) -> Fault {
        let text = error.to_string();
        let what = format!("cannot reach schema registry {url}: {text}");
        let failure = TlsFailure::in_words(&text);
        match error {
            ureq::Error::Http(_) | ureq::Error::BadUri(_) => {
                Fault::invalid(what, "write [registry] url as http://host:port")
            }
            ureq::Error::Timeout(_) => Fault::unavailable(
                format!("{what} ([registry] timeout = {:?})", self.settings.timeout),
                "check that it runs and can be reached, or raise that timeout",
            ),
            _ if failure == Some(TlsFailure::ServerUntrusted) => Fault::refused(
                what,
                "set [registry] ssl_ca or ssl_truststore to the root above its certificate, and write \
                 in url a name that the certificate has",
            ),
            _ if failure == Some(TlsFailure::ClientUntrusted) => Fault::refused(
                what,
                "set [registry] ssl_cert and ssl_key, or ssl_keystore, to a client certificate that it trusts",
            ),
            _ if failure == Some(TlsFailure::NotTls) => Fault::refused(
                what,
                "that port does not speak TLS: write http:// in [registry] url",
            ),
            _ => Fault::unavailable(what, "check that it runs, and that [registry] url is right"),
        }
    }
}

fn on_one_line(words: &str, secrets: &[String]) -> String {
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let words = secrets.fold(words.to_owned(), |words, secret| words.replace(secret, "***"));
    let parts = words.split(|c: char| c.is_whitespace() || c.is_control());
    let line = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
    match line.len() > LONGEST_MESSAGE {
        true => format!("{}...", &line[..line.floor_char_boundary(LONGEST_MESSAGE)]),
        false => line,
    }
}

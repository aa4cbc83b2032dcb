//! The messages of a login to a broker, for each SASL mechanism.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use kafka_protocol::protocol::StrBytes;
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use secrecy::ExposeSecret;

use super::RequestError;
use super::question::Ask;
use crate::kafka::client::LoginRefusal;
use crate::kafka::login::{Bearer, Login};

/// Fewer would make the password cheap to guess for whoever asked, and more would hang the link.
const ITERATIONS: std::ops::RangeInclusive<usize> = 4096..=1_000_000;

/// The broker's last answer.
type Outcome = Result<SaslAuthenticateResponse, RequestError>;

/// Gives the time after which the broker wants to see it again, if there is one.
pub(super) fn log_in(
    login: &Login,
    connection: &mut impl Ask,
    #[cfg_attr(not(feature = "kerberos"), expect(unused_variables))] host: &str,
) -> Result<Option<Duration>, RequestError> {
    let mechanism = StrBytes::from_static_str(login.mechanism());
    let offer = connection.ask(SaslHandshakeRequest::default().with_mechanism(mechanism))?;
    if offer.error_code != 0 {
        return Err(failed(format!("it offers {:?}", offer.mechanisms)));
    }
    let mut say = |message: &[u8]| {
        let message = Bytes::copy_from_slice(message);
        let answer = connection.ask(SaslAuthenticateRequest::default().with_auth_bytes(message))?;
        match answer.error_code {
            0 => Ok(answer),
            _ => Err(failed(answer.error_message.as_deref().unwrap_or("no reason given"))),
        }
    };
    let last = match login {
        Login::Password { mechanism, user, password } => {
            with_password(mechanism, user, password.expose_secret(), &mut say)
        }
        Login::Bearer(bearer) => with_token(bearer, &mut say),
        #[cfg(feature = "kerberos")]
        Login::Kerberos(kerberos) => with_ticket(kerberos, host, &mut say),
    };
    let lifetime = u64::try_from(last?.session_lifetime_ms).ok().filter(|&millis| millis > 0);
    Ok(lifetime.map(Duration::from_millis))
}

fn failed(reason: impl std::fmt::Display) -> RequestError {
    RequestError::refused(LoginRefusal::Sasl, format!("SASL authentication failed: {reason}"))
}

/// PLAIN (RFC 4616) or SCRAM (RFC 5802).
fn with_password(
    mechanism: &str,
    user: &str,
    password: &str,
    mut say: impl FnMut(&[u8]) -> Outcome,
) -> Outcome {
    let config =
        SASLConfig::with_credentials(None, user.into(), password.into()).map_err(failed)?;
    let name = Mechname::parse(mechanism.as_bytes()).map_err(failed)?;
    let mut session = SASLClient::new(config).start_suggested(&[name]).map_err(failed)?;
    let mut step = |challenge: Option<&[u8]>| {
        let mut message = Vec::new();
        session.step(challenge, &mut message).map(|_| message).map_err(failed)
    };
    let challenge = say(&step(None)?)?;
    if mechanism == "PLAIN" {
        return Ok(challenge);
    }
    let text = String::from_utf8_lossy(&challenge.auth_bytes);
    let iterations = text.split(',').nth(2).and_then(|it| it.strip_prefix("i=")?.parse().ok());
    if !iterations.is_some_and(|count| ITERATIONS.contains(&count)) {
        return Err(failed("the broker's challenge is not one of SCRAM's"));
    }
    let last = say(&step(Some(&challenge.auth_bytes))?)?;
    // The broker proves that it knows the password too.
    step(Some(&last.auth_bytes)).map(|_| last)
}

/// OAUTHBEARER (RFC 7628).
fn with_token(bearer: &Bearer, mut say: impl FnMut(&[u8]) -> Outcome) -> Outcome {
    let token = bearer.token().map_err(RequestError::without_credentials)?;
    let extensions = bearer.extensions.iter().map(|(key, value)| format!("{key}={value}\x01"));
    let extensions = String::from_iter(extensions);
    let answer =
        say(format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.reveal()).as_bytes())?;
    // Anything but nothing is a refusal. As for librdkafka, nothing may be one zero.
    if answer.auth_bytes.first().is_none_or(|&byte| byte == 0) {
        return Ok(answer);
    }
    Err(failed(String::from_utf8_lossy(&answer.auth_bytes).replace(token.reveal(), "***")))
}

/// GSSAPI (RFC 4752).
#[cfg(feature = "kerberos")]
fn with_ticket(
    kerberos: &crate::kafka::login::kerberos::Kerberos,
    host: &str,
    mut say: impl FnMut(&[u8]) -> Outcome,
) -> Outcome {
    use libgssapi::context::SecurityContext;
    const NO_SECURITY_LAYER: [u8; 4] = [1, 0, 0, 0];
    let ticket = kerberos.ticket().map_err(RequestError::without_credentials)?;
    let mut context = kerberos.context(ticket, host).map_err(failed)?;
    let mut challenge = None;
    while !context.is_complete() {
        let message = context.step(challenge.as_deref(), None).map_err(failed)?;
        challenge = Some(say(message.as_deref().unwrap_or_default())?.auth_bytes);
    }
    context.unwrap(&challenge.unwrap_or_default()).map_err(failed)?;
    say(&context.wrap(false, &NO_SECURITY_LAYER).map_err(failed)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What we say to a broker that gives this challenge, with our nonce in place of `NONCE`, and
    /// then a wrong proof.
    fn said_to(user: &str, challenge: &str) -> Vec<String> {
        let mut said = Vec::new();
        let outcome = with_password("SCRAM-SHA-256", user, "pencil", |message| {
            said.push(String::from_utf8(message.to_vec()).unwrap());
            let answer = match &said[..] {
                [first] => challenge.replace("NONCE", first.split_once(",r=").unwrap().1),
                _ => "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=".into(),
            };
            Ok(SaslAuthenticateResponse::default().with_auth_bytes(answer.into()))
        });
        assert!(outcome.is_err(), "{challenge}");
        said
    }

    const CHALLENGE: &str = "r=NONCEabc,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";

    #[test]
    fn a_name_cannot_add_a_field_and_the_broker_must_prove_the_password() {
        let said = said_to("a,r=b", CHALLENGE);
        assert!(said[0].starts_with("n,,n=a=2Cr=3Db,r=") && said[1].contains(",p="), "{said:?}");
    }

    #[test]
    fn a_foreign_nonce_or_a_cheap_hash_gets_no_proof() {
        for (from, to) in [("r=N", "r=x"), ("i=4096", "i=1"), ("s=W22", "s=?"), (",", "")] {
            assert_eq!(said_to("user", &CHALLENGE.replace(from, to)).len(), 1, "{to}");
        }
    }
}

//! A bearer token (RFC 6750), and the file that another program keeps one in.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::config::read_text;
use crate::model::Fault;

/// For a token that does not tell its end.
const ASSUMED_LIFE: Duration = Duration::from_secs(60);
/// A token that claims more is fetched again all the same.
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(crate) struct Token {
    text: SecretString,
    pub ends: SystemTime,
}

impl Token {
    /// Absent unless the text is one word of ASCII, which cannot break out of a header.
    /// `life` is what its issuer has said beside it.
    pub(crate) fn new(text: &str, life: Option<Duration>) -> Option<Self> {
        let now = SystemTime::now();
        let told = life.map(|life| now + life.min(LONGEST_LIFE));
        // With a clock that is ahead, a new token's own end lies in the past.
        let claimed = claimed_end(text).filter(|end| told.is_none() || *end > now);
        let ends = told.into_iter().chain(claimed).min().unwrap_or(now + ASSUMED_LIFE);
        let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_word.then(|| Self { text: text.into(), ends: ends.min(now + LONGEST_LIFE) })
    }

    /// Reads the file anew. `setting` names it in messages, since a token may have been pasted in
    /// place of the path. A fault is `Refused`: a caller that has read it before may try again.
    pub(crate) fn from_file(path: &Path, setting: &str) -> Result<Self, Fault> {
        let text = read_text(path).map_err(|error| {
            let fix = "correct the path, or let this user read the file";
            Fault::refused(format!("cannot read the token file of {setting}: {error}"), fix)
        })?;
        let token = Self::new(text.trim(), None).filter(|_| !text.contains('"'));
        let token = token.ok_or_else(|| {
            let fix =
                "have the file hold the token alone, with no JSON, quotes or `Bearer` around it";
            Fault::refused(format!("{} holds no token", path.display()), fix)
        })?;
        match token.ends.elapsed() {
            Ok(since) => Err(Fault::refused(
                format!("the token in {} ended {} s ago", path.display(), since.as_secs()),
                "have the program that writes this file renew it sooner, and check the clock",
            )),
            Err(_) => Ok(token),
        }
    }

    pub(crate) fn reveal(&self) -> &str {
        self.text.expose_secret()
    }
}

/// The claim `exp`, if it is a JWT. Its signature is the server's to check.
fn claimed_end(token: &str) -> Option<SystemTime> {
    let claims = token.split('.').nth(1)?.trim_end_matches('=');
    let claims = base64_simd::URL_SAFE_NO_PAD.decode_to_vec(claims).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
}

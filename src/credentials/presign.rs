//! Presigns a `GET /` with AWS's Signature Version 4. No I/O.
//!
//! `reqsign` presigns only as S3 wants it, with the payload unsigned. RDS and MSK want the hash
//! of the empty payload.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use percent_encoding::utf8_percent_encode;
use reqsign_aws_v4::constants::AWS_QUERY_ENCODE_SET;
use reqsign_aws_v4::{Credential, EMPTY_STRING_SHA256};
use reqsign_core::Result;
use reqsign_core::hash::{hex_hmac_sha256, hex_sha256, hmac_sha256};
use reqsign_core::time::Timestamp;

use super::aws_context::System;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";

pub(crate) struct Presign<'a> {
    /// Such as `rds-db` or `kafka-cluster`.
    pub service: &'a str,
    pub region: &'a str,
    /// With the port, if the service signs one.
    pub host: &'a str,
    /// Not yet encoded.
    pub query: &'a [(&'a str, &'a str)],
    pub life: Duration,
}

impl Presign<'_> {
    pub(super) fn signed(&self, credential: &Credential, now: SystemTime) -> Result<String> {
        let seconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let now = Timestamp::from_second(seconds as i64)?;
        let (day, time) = (now.format_date(), now.format_iso8601());
        let scope = [&day, self.region, self.service, "aws4_request"];
        let key_id = format!("{}/{}", credential.access_key_id, scope.join("/"));
        let life = self.life.as_secs().to_string();
        let ours = [
            ("X-Amz-Algorithm", ALGORITHM),
            ("X-Amz-Credential", &key_id),
            ("X-Amz-Date", &time),
            ("X-Amz-Expires", &life),
            ("X-Amz-SignedHeaders", "host"),
        ];
        let session = credential.session_token.as_deref().map(|it| ("X-Amz-Security-Token", it));
        let encode = |text| utf8_percent_encode(text, &AWS_QUERY_ENCODE_SET).to_string();
        let pairs = self.query.iter().copied().chain(ours).chain(session);
        let mut pairs = Vec::from_iter(pairs.map(|(name, value)| [encode(name), encode(value)]));
        pairs.sort();
        let query = Vec::from_iter(pairs.iter().map(|pair| pair.join("="))).join("&");
        let request = format!("GET\n/\n{query}\nhost:{}\n\nhost\n{EMPTY_STRING_SHA256}", self.host);
        let digest = hex_sha256(&System, request.as_bytes())?;
        let text = format!("{ALGORITHM}\n{time}\n{}\n{digest}", scope.join("/"));
        let mut key = format!("AWS4{}", credential.secret_access_key).into_bytes();
        for part in scope {
            key = hmac_sha256(&System, &key, part.as_bytes())?.to_vec();
        }
        let signature = hex_hmac_sha256(&System, &key, text.as_bytes())?;
        Ok(format!("{}/?{query}&X-Amz-Signature={signature}", self.host))
    }
}

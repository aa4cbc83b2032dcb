//! Logins to Kafka with credentials that end: OAuth, AWS IAM and Kerberos.

mod iam;
mod issuer;
#[cfg(feature = "kerberos")]
mod kerberos;
mod middleman;
mod oauth;

use std::time::{SystemTime, UNIX_EPOCH};

use base64_simd::URL_SAFE_NO_PAD;

use super::acls::{documented, secured_pipeline};
use crate::support::{Pipeline, Running, unique, wait_until};

/// A pipeline that logs in by `mechanism`, and the user who has its rights and the relay's.
fn pipeline_with(mechanism: &str) -> (Pipeline, String) {
    let rows = Vec::from_iter((0..40).map(|id| format!("({id}, 0)"))).join(",");
    let schema = format!("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES {rows}");
    let (pipeline, user) = (secured_pipeline(&schema), unique("user"));
    let kafka = pipeline.kafka.clone();
    let rights = ["A pipeline", "`run --group`", "`relay`"].map(|it| documented(&pipeline, it));
    kafka.allow(&user, &rights.concat());
    let pipeline = pipeline
        .with("kafka.brokers", kafka.listener("sasl"))
        .with("kafka.properties.security.protocol", "SASL_SSL")
        .with("kafka.properties.ssl.ca.location", kafka.certificate("ca.pem"))
        .with("kafka.properties.sasl.mechanism", mechanism);
    (pipeline, user)
}

/// Changes every row, time after time, until `is_enough`. Then all must have arrived, with no
/// attempt given up on the way.
fn stream_until(
    pipeline: &Pipeline,
    running: &Running,
    mut is_enough: impl FnMut() -> bool,
) -> usize {
    let (topic, mut session, mut records) = (pipeline.topic("t"), pipeline.session(), 40);
    pipeline.kafka.wait_for_records(&topic, records);
    let before = running.stderr().len();
    wait_until("the credentials to end several times", || {
        session.sql("UPDATE t SET v = v + 1");
        records += 40;
        is_enough()
    });
    pipeline.kafka.wait_for_records(&topic, records);
    // On a busy machine librdkafka may miss the last tenth of a session, and then connects anew.
    let is_failure = |line: &&str| line.contains("retrying") && !line.contains("cannot join group");
    assert_eq!(running.stderr()[before..].lines().find(is_failure), None);
    records
}

/// A JWT as the secured broker takes it, with `padding` spaces after its claims.
fn jwt(user: &str, scope: &str, seconds: i64, padding: usize) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    let claims = serde_json::json!({"sub": user, "scope": scope, "exp": now + seconds});
    let parts = [r#"{"alg":"none"}"#.to_owned(), format!("{claims}{:padding$}", "")];
    parts.map(|part| URL_SAFE_NO_PAD.encode_to_string(part) + ".").concat()
}

/// How each JWT begins.
const ANY_TOKEN: &str = "eyJhbGciOiJub25lIn0";

#[cfg(not(feature = "kerberos"))]
#[test]
fn a_build_without_kerberos_says_how_to_get_it() {
    let pipeline = Pipeline::new(super::TABLE)
        .with("kafka.properties.security.protocol", "SASL_PLAINTEXT")
        .with("kafka.properties.sasl.mechanism", "GSSAPI");
    pipeline.run(&["--until-caught-up"]).exits(2).says(&["--features kerberos"]);
}

//! OAUTHBEARER, with tokens from a provider and from a file.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use serde_json::json;
use tempfile::TempDir;

use super::super::Report;
use super::{ANY_TOKEN, issuer, jwt, middleman, pipeline_with, stream_until};
use crate::support::{Outcome, Pipeline, Running, binwake};

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
/// In seconds.
const LIFE: i64 = 8;

#[derive(Default)]
struct Provider {
    issued: AtomicUsize,
    is_down: AtomicBool,
}

/// It gives the scope that is asked for, and repeats wrong credentials in its refusal.
fn with_provider() -> (Pipeline, String, Arc<Provider>) {
    let ((mut pipeline, user), provider) =
        (pipeline_with("OAUTHBEARER"), Arc::<Provider>::default());
    let (own, subject) = (Arc::clone(&provider), user.clone());
    let url = issuer::serve(Some(&pipeline.kafka), move |request| {
        let basic =
            request.lines().find_map(|it| it.strip_prefix("authorization: Basic ")).unwrap();
        let client =
            String::from_utf8(base64_simd::STANDARD.decode_to_vec(basic).unwrap()).unwrap();
        let scope = request.split_once("\r\ngrant_type=client_credentials&scope=").unwrap().1;
        match client.as_str() {
            _ if own.is_down.load(SeqCst) => (503, String::new()),
            _ if !request.starts_with("POST /token ") => (200, "<html>".into()),
            "cdc:s3cret" => {
                own.issued.fetch_add(1, SeqCst);
                let token = jwt(&subject, scope, LIFE, 0);
                (200, json!({"access_token": token, "expires_in": LIFE}).to_string())
            }
            _ => (401, json!({"error": "invalid_client", "error_description": client}).to_string()),
        }
    });
    for (name, value) in [
        ("sasl.oauthbearer.method", "oidc"),
        (URL, &format!("{url}/token")),
        ("sasl.oauthbearer.client.id", "cdc"),
        ("sasl.oauthbearer.client.secret", "s3cret"),
        ("sasl.oauthbearer.scope", "kafka"),
        ("https.ca.location", &pipeline.kafka.certificate("ca.pem")),
    ] {
        pipeline.set(&format!("kafka.properties.{name}"), value);
    }
    (pipeline, user, provider)
}

#[test]
fn a_worker_and_a_relay_outlive_their_tokens_and_the_worker_an_outage_of_the_provider() {
    let ((pipeline, user, provider), folder) = (with_provider(), TempDir::new().unwrap());
    let (kafka, topic) = (&pipeline.kafka, pipeline.topic("t"));
    let [group, to, dead] =
        ["GROUP", "TO", "DEAD_LETTER"].map(|it| format!("{}-{it}", pipeline.prefix));
    let mut worker = pipeline.spawn(&["--log-level", "trace", "--group", &group]).ready();
    kafka.wait_for_records(&topic, 1);

    let (file, draft) = (folder.path().join("token"), folder.path().join("draft"));
    let write_token = |seconds| {
        std::fs::write(&draft, jwt(&user, "kafka", seconds, 0) + "\n").unwrap();
        std::fs::rename(&draft, &file).unwrap();
    };
    write_token(LIFE);
    let mut relay = binwake(&["relay", "--brokers", kafka.listener("sasl"), "--from", &topic]);
    relay.args(["--to", &to, "--dead-letter", &dead, "-Xsecurity.protocol=SASL_SSL"]);
    relay.arg(format!("-Xssl.ca.location={}", kafka.certificate("ca.pem")));
    relay.args(["-Xsasl.mechanism=OAUTHBEARER", &format!("-X{URL}=file://{}", file.display())]);
    let relay = Running::spawn(&mut relay);

    let enough = provider.issued.load(SeqCst) + 4;
    let records = stream_until(&pipeline, &worker, || {
        let is_enough = provider.issued.load(SeqCst) >= enough;
        write_token(if is_enough { 3600 } else { LIFE });
        is_enough
    });
    assert_eq!(kafka.wait_for_records(&to, records).len(), records);
    relay.terminate().succeeds().hides("SASL").hides("token").hides(ANY_TOKEN);

    provider.is_down.store(true, SeqCst);
    crate::support::wait_until("the last token to end", || {
        pipeline.sql("UPDATE t SET v = v + 1 WHERE id = 0");
        worker.stderr().lines().any(|line| line.contains("503") && line.contains("retrying"))
    });
    worker.wait_for_log("503 Service Unavailable. The last one is good for");
    provider.is_down.store(false, SeqCst);
    let changes: usize = pipeline.session().rows("SELECT SUM(v + 1) FROM t")[0][0].parse().unwrap();
    kafka.wait_for_records(&topic, changes);
    worker.terminate().succeeds().hides("s3cret").hides(ANY_TOKEN);
    pipeline.assert_matches();
}

#[test]
fn check_names_the_cause_and_the_fix_of_each_refusal() {
    let (mut pipeline, user, _) = with_provider();
    let ended = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ended, jwt(&user, "kafka", -5, 0)).unwrap();
    let file: toml::Table = std::fs::read_to_string(pipeline.path()).unwrap().parse().unwrap();
    let right = |name: &str| file["kafka"]["properties"][name].as_str().unwrap();
    for (name, wrong, cause, fix) in [
        (
            "sasl.oauthbearer.client.secret",
            "s3cret?",
            "401 Unauthorized invalid_client",
            "client.secret",
        ),
        ("sasl.oauthbearer.scope", "other", "insufficient_scope", "audience and scope"),
        ("https.ca.location", "", "certificate verify failed", "https.ca.location"),
        (URL, &format!("{}s", right(URL)), "no token: 200", "`token_endpoint`"),
        (URL, &format!("file://{}", ended.path().display()), " s ago", "renew it sooner"),
    ] {
        pipeline.set(&format!("kafka.properties.{name}"), wrong);
        let report = Report::of(&pipeline, 3);
        assert!(report.fix("problem", cause).contains(fix));
        assert!(["s3cret", ANY_TOKEN].iter().all(|it| !report.0.to_string().contains(it)));
        pipeline.set(&format!("kafka.properties.{name}"), right(name));
    }

    let seen = Arc::new(Mutex::new(Vec::new()));
    let own = Arc::clone(&seen);
    middleman::put_before(&mut pipeline, move |it| {
        own.lock().unwrap().push(it.extensions.to_owned())
    });
    pipeline.set("kafka.properties.sasl.oauthbearer.extensions", "logicalCluster=lkc-1, pool=a=b");
    pipeline.set("kafka.properties.https.ca.location", "");
    pipeline
        .set("kafka.properties.https.truststore.location", pipeline.kafka.certificate("ca.pem"));
    Outcome::of(&mut pipeline.command("check", &[])).succeeds().hides("unused");
    let (seen, want) = (seen.lock().unwrap(), "\x01logicalCluster=lkc-1\x01pool=a=b\x01\x01");
    assert!(seen.len() > 1 && seen.iter().all(|it| it.starts_with(want)), "{seen:?}");
}

//! Bearer tokens and Java's stores, for the schema registry.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use crate::setup::stores::{KEY_PASSWORD, STORE_PASSWORD, Stores};
use crate::support::{Gateway, Mysql, Outcome, Pipeline, Registry};

/// Gives the client `binwake` a new token each time, which lasts an hour.
fn token_endpoint() -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    let login = base64_simd::STANDARD.encode_to_string("binwake:s3cret-client");
    std::thread::spawn(move || {
        let mut numbers = 1..;
        for mut socket in listener.incoming().flatten() {
            let head = BufReader::new(&socket).lines().map_while(Result::ok);
            let head = String::from_iter(head.take_while(|line| !line.is_empty()));
            let (status, body) = match head.contains(&login).then(|| numbers.next()).flatten() {
                Some(n) => (200, format!(r#"{{"access_token":"s3cret-{n}","expires_in":3600}}"#)),
                None => (401, r#"{"error":"invalid_client"}"#.into()),
            };
            let _ = write!(
                socket,
                "HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            let _ = std::io::copy(&mut socket, &mut std::io::sink());
        }
    });
    url
}

#[test]
fn a_token_is_read_or_fetched_again_when_the_registry_wants_another() {
    let (registry, certificates) = (Registry::shared(), Mysql::secured().certificate(""));
    let (stores, file) = (Stores::of(&certificates), tempfile::NamedTempFile::new().unwrap());
    let gateway = Gateway::before(&registry, None, Some(Path::new(&certificates)));
    let demand = |token: &str| {
        let bearer = format!("Bearer {token}");
        gateway.demand(&[("authorization", &bearer), ("target-sr-cluster", "lsrc-1")]);
    };
    let mut pipeline =
        Pipeline::new("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
            .with("records.format", "avro")
            .with("registry.url", gateway.url())
            .with("registry.ssl_truststore", stores.trust.as_str())
            .with("registry.ssl_truststore_password", STORE_PASSWORD)
            .with("registry.ssl_keystore", stores.keys.as_str())
            .with("registry.ssl_key_password", KEY_PASSWORD)
            .with("registry.logical_cluster", "lsrc-1")
            .with("registry.token", format!("{{{{ file('{}') }}}}", file.path().display()));
    let check_says = |pipeline: &Pipeline, words: [&str; 2]| {
        let report =
            Outcome::of(&mut pipeline.command("check", &[])).exits(3).hides("s3cret").stdout;
        assert!(words.iter().all(|it| report.contains(it)), "{report}");
    };
    // A new column needs a new schema.
    let change = |pipeline: &Pipeline, id: usize| {
        pipeline.sql(&format!("ALTER TABLE t ADD c{id} INT; INSERT INTO t (id) VALUES ({id})"));
        pipeline.kafka.wait_for_records(&pipeline.topic("t"), id);
    };
    demand("s3cret-a");
    std::fs::write(&file, "s3cret-b\n").unwrap();
    check_says(&pipeline, ["401", "[registry] token"]);
    std::fs::write(&file, "s3cret-a\nX-Other: 1").unwrap();
    check_says(&pipeline, ["holds no token", "the token alone"]);
    std::fs::write(&file, "s3cret-a\r\n").unwrap();
    let running = pipeline.spawn(&["--log-level", "trace"]).ready();
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 1);
    std::fs::write(&file, "s3cret-b\n").unwrap();
    demand("s3cret-b");
    change(&pipeline, 2);
    running.terminate().succeeds().hides("s3cret");

    pipeline = (pipeline.without("registry.token"))
        .with("registry.token_url", token_endpoint())
        .with("registry.client_id", "binwake")
        .with("registry.client_secret", "s3cret?");
    check_says(&pipeline, ["invalid_client", "client_secret"]);
    pipeline.set("registry.client_secret", "s3cret-client");
    // The first token must be kept for several requests, and the second asked for when that fails.
    demand("s3cret-1");
    let running = pipeline.spawn(&["--log-level", "trace"]).ready();
    change(&pipeline, 3);
    demand("s3cret-2");
    change(&pipeline, 4);
    running.terminate().succeeds().hides("s3cret");
    let records = registry.decode(pipeline.records("t"));
    assert_eq!(Vec::from_iter(records.iter().map(|it| it.after()["id"].clone())), [1, 2, 3, 4]);
}

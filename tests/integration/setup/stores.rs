//! Java's trust stores and key stores, as keytool writes them.

use std::process::Command;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::x509::X509;
use tempfile::TempDir;

use super::acls::{documented, secured_pipeline};
use super::mysql_security::requiring;
use super::{Report, TABLE};
use crate::support::{Kafka, Mysql, Outcome, binwake, project_path};

pub(crate) const STORE_PASSWORD: &str = "s3cret-store";
pub(crate) const KEY_PASSWORD: &str = "s3cret-key";

/// The authority and the client of a secured server.
pub(crate) struct Stores {
    /// PKCS #12, with the ciphers of Java 8.
    pub(crate) trust: String,
    /// JKS, whose key has a password of its own.
    pub(crate) keys: String,
    _folder: TempDir,
}

impl Stores {
    pub(crate) fn of(certificates: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let [trust, keys, source] = ["trust", "keys", "source"]
            .map(|it| folder.path().join(it).to_str().unwrap().to_owned());
        let read = |name| std::fs::read(format!("{certificates}{name}")).unwrap();
        let client = X509::from_pem(&read("client.pem")).unwrap();
        let key = PKey::private_key_from_pem(&read("client.key")).unwrap();
        let store = Pkcs12::builder().name("client").cert(&client).pkey(&key).build2("source");
        std::fs::write(&source, store.unwrap().to_der().unwrap()).unwrap();
        let keytool = |words: &str, paths: &[&str]| {
            let mut java = Command::new(project_path("scripts/stack"));
            java.args(["java", "-Dkeystore.pkcs12.legacy", "sun.security.tools.keytool.Main"]);
            java.args(words.split(' ')).args(paths).args([
                "-noprompt",
                "-storepass",
                STORE_PASSWORD,
            ]);
            let output = java.output().unwrap();
            assert!(output.status.success(), "{output:?}");
        };
        keytool("-importcert -file", &[&format!("{certificates}ca.pem"), "-keystore", &trust]);
        keytool(
            "-importkeystore -deststoretype jks -srcstorepass source -srcalias client -destkeypass",
            &[KEY_PASSWORD, "-srckeystore", &source, "-destkeystore", &keys],
        );
        Self { trust, keys, _folder: folder }
    }
}

#[test]
fn mysql_takes_both_stores() {
    let mysql = Mysql::secured();
    let (stores, (pipeline, _)) =
        (Stores::of(&mysql.certificate("")), requiring(&mysql, "SUBJECT '/CN=client'"));
    let mut pipeline = pipeline
        .with("mysql.ssl_mode", "required")
        .with("mysql.ssl_truststore", project_path("tests/stores/trust-8.jks").to_str().unwrap())
        .with("mysql.ssl_keystore", stores.keys.as_str());
    for (complaint, advice, key, value) in [
        ("does not open", "ssl_key_password", "ssl_key_password", KEY_PASSWORD),
        ("certificate verify failed", "ssl_truststore", "ssl_truststore", &stores.trust),
        ("has a password", "ssl_truststore_password", "ssl_truststore_password", STORE_PASSWORD),
    ] {
        assert!(Report::of(&pipeline, 3).fix("problem", complaint).contains(advice));
        pipeline.set(&format!("mysql.{key}"), value);
    }
    pipeline
        .run(&["--until-caught-up", "--log-level", "trace"])
        .succeeds()
        .hides("s3cret")
        .hides("unused");
    pipeline.assert_matches();
}

#[test]
fn a_pipeline_and_the_relay_reach_kafka_with_both_stores() {
    let kafka = Kafka::secured();
    let stores = Stores::of(&kafka.certificate(""));
    let properties = [
        ("security.protocol", "SSL"),
        ("ssl.truststore.location", &stores.trust),
        ("ssl.truststore.password", STORE_PASSWORD),
        ("ssl.keystore.type", "JKS"),
        ("ssl.keystore.location", &stores.keys),
        ("ssl.keystore.password", STORE_PASSWORD),
        ("ssl.key.password", KEY_PASSWORD),
    ];
    let mut pipeline = secured_pipeline(TABLE).with("kafka.brokers", kafka.listener("tls"));
    let mut rights = documented(&pipeline, "A pipeline");
    for (name, value) in properties {
        pipeline.set(&format!("kafka.properties.{name}"), value);
    }
    let (from, to) = (pipeline.topic("t"), format!("{}-TO", pipeline.prefix));
    rights.extend(documented(&pipeline, "`relay`"));
    kafka.allow("CN=client", &rights);
    pipeline
        .run(&["--until-caught-up", "--log-level", "trace"])
        .succeeds()
        .hides("s3cret")
        .hides("PRIVATE KEY");
    pipeline.assert_matches();

    let mut relay =
        binwake(&["relay", "--brokers", kafka.listener("tls"), "--from", &from, "--to", &to]);
    relay.args(["--threshold", "3", "--until-caught-up"]);
    for (name, value) in properties {
        relay.args(["-X", &format!("{name}={value}")]);
    }
    Outcome::of(&mut relay).succeeds().hides("s3cret").hides("unused");
    assert_eq!(kafka.read(&to).len(), 1);

    // A repair makes new connections, and so meets a store that is being replaced.
    let (mut running, store) = (pipeline.start().ready(), std::fs::read(&stores.trust).unwrap());
    std::fs::remove_file(&stores.trust).unwrap();
    pipeline.sql("TRUNCATE t");
    running.wait_for_log("cannot read the Kafka property `ssl.truststore.location`");
    std::fs::write(&stores.trust, store).unwrap();
    running.wait_for_log("1 deleted");
    running.terminate().succeeds();

    pipeline.set("kafka.properties.ssl.truststore.password", "s3cret?");
    pipeline
        .run(&["--until-caught-up"])
        .exits(2)
        .says(&["password is wrong", "ssl.truststore.password"])
        .hides("s3cret");
}

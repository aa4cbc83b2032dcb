//! Logins and TLS to MySQL, client certificates, and secrets that change under a running pipeline.

use tempfile::TempDir;

use super::{TABLE, kill_reader};
use crate::support::{Kafka, Mysql, Outcome, Pipeline, Proxy, unique};

pub(super) const PASSWORD: &str = "s3cret 'of' {the} \"account\"";

/// With an account of its own, which the server admits on this condition.
pub(super) fn requiring(mysql: &Mysql, condition: &str) -> (Pipeline, String) {
    let user = unique("user");
    mysql.sql(&format!(
        "CREATE USER {user} IDENTIFIED BY '{}' REQUIRE {condition}; \
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}",
        PASSWORD.replace('\'', "''")
    ));
    let pipeline = Pipeline::on(mysql, &Kafka::shared(), TABLE).with("mysql.password", PASSWORD);
    (pipeline.with("mysql.user", user.as_str()), user)
}

/// Reads the table with these settings, of which an empty one is absent. Files are the server's.
pub(super) fn read(pipeline: &mut Pipeline, settings: &[(&str, &str)]) -> Outcome {
    for (key, value) in settings {
        let is_file = value.ends_with(".pem") || value.ends_with(".key");
        let value = if is_file { Mysql::secured().certificate(value) } else { (*value).to_owned() };
        pipeline.set(&format!("mysql.{key}"), value);
    }
    eprintln!("with {settings:?}");
    let outcome = pipeline.run(&["--stdout", "--until-caught-up", "--log-level", "trace"]);
    assert_eq!(outcome.json_lines().len(), usize::from(outcome.code == Some(0)));
    outcome.hides("s3cret").hides("PRIVATE KEY")
}

#[test]
fn each_ssl_mode_encrypts_and_verifies_what_it_says() {
    let (mut pipeline, _) = requiring(&Mysql::secured(), "SSL");
    // The certificate names 127.0.0.1, and not localhost.
    for (mode, authority, host, refusal) in [
        ("disabled", "", "127.0.0.1", Some("ssl_mode")),
        ("preferred", "", "127.0.0.1", None),
        ("required", "", "127.0.0.1", None),
        ("required", "other-ca.pem", "127.0.0.1", Some("ssl_ca")),
        ("VERIFY_CA", "ca.pem", "localhost", None),
        ("verify-ca", "other-ca.pem", "127.0.0.1", Some("ssl_ca")),
        ("verify-ca", "", "127.0.0.1", Some("ssl_ca")),
        ("verify-identity", "ca.pem", "127.0.0.1", None),
        ("verify-identity", "ca.pem", "localhost", Some("hostname mismatch")),
        ("verify-identity", "other-ca.pem", "127.0.0.1", Some("ssl_ca")),
    ] {
        let outcome =
            read(&mut pipeline, &[("ssl_mode", mode), ("ssl_ca", authority), ("host", host)]);
        match refusal {
            Some(text) => outcome.exits(1).says(&[text]).hides("retrying"),
            None => outcome.succeeds(),
        };
    }
    read(&mut pipeline, &[("ssl_ca", "absent.pem")]).exits(2).says(&["ssl_ca", "absent.pem"]);
    read(&mut pipeline, &[("ssl_ca", "client.key")]).exits(2).says(&["ssl_ca", "no certificate"]);

    let bundle = tempfile::NamedTempFile::new().unwrap();
    let both = ["other-ca.pem", "ca.pem"]
        .map(|name| std::fs::read(pipeline.mysql.certificate(name)).unwrap());
    std::fs::write(&bundle, both.concat()).unwrap();
    read(&mut pipeline, &[("ssl_ca", bundle.path().to_str().unwrap())]).succeeds();
}

#[test]
fn every_connection_of_a_run_makes_sure_of_its_server() {
    let (mysql, other) = (Mysql::secured(), Mysql::shared());
    let without_tls = Mysql::private("mysql-5.7", &["--", "--skip-ssl"]);
    for (mode, authority, impostor, told) in [
        ("verify-ca", mysql.certificate("ca.pem"), &other, "ssl_ca"),
        ("required", String::new(), &without_tls, "offers no TLS"),
        ("required", String::new(), &other, "another server answers"),
    ] {
        let mut pipeline = Pipeline::on(&mysql, &Kafka::shared(), TABLE)
            .with("mysql.ssl_mode", mode)
            .with("mysql.ssl_ca", authority)
            .with("snapshot.mode", "never");
        let (right, wrong) = (mysql.port(), impostor.port());
        // The first connection decides which server is the right one.
        for diverted in 1.. {
            let proxy =
                Proxy::choosing(move |number| if number == diverted { wrong } else { right });
            pipeline.set("mysql.port", i64::from(proxy.port()));
            let outcome = pipeline.run(&["--stdout", "--until-caught-up"]);
            if proxy.connections() <= diverted {
                assert!(diverted > 1, "the binlog has a connection of its own");
                outcome.succeeds();
                break;
            }
            outcome.says(&[told]);
        }
    }
}

#[test]
fn each_plugin_logs_in_with_and_without_tls_also_when_the_server_has_nothing_cached() {
    let mysql = Mysql::shared_of("mysql-8.0");
    for plugin in ["caching_sha2_password", "mysql_native_password", "sha256_password"] {
        for (mode, password) in [("required", PASSWORD), ("disabled", PASSWORD), ("disabled", "")] {
            let user = unique("user");
            let account =
                format!("{user} IDENTIFIED WITH {plugin} BY '{}'", password.replace('\'', "''"));
            mysql.sql(&format!(
                "CREATE USER {account}; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
            ));
            let server = mysql.clone();
            let proxy = Proxy::choosing(move |_| {
                server.sql(&format!("SET sql_log_bin = 0; ALTER USER {account}"));
                server.port()
            });
            let mut pipeline = Pipeline::on(&mysql, &Kafka::shared(), TABLE)
                .with("mysql.user", user)
                .with("mysql.password", password)
                .with("mysql.port", i64::from(proxy.port()));
            read(&mut pipeline, &[("ssl_mode", mode)]).succeeds().hides("retrying");
        }
    }
}

#[test]
fn mariadbs_ed25519_logs_in_and_a_plugin_that_binwake_lacks_is_named() {
    let mysql = Mysql::private("mariadb", &[]);
    mysql.sql(
        "INSTALL SONAME 'auth_ed25519'; CREATE USER ed IDENTIFIED VIA ed25519 USING PASSWORD('s3cret'); \
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO ed; SET GLOBAL secure_auth = 0; \
         CREATE USER old IDENTIFIED VIA mysql_old_password USING PASSWORD('s3cret')",
    );
    let mut pipeline = Pipeline::on(&mysql, &Kafka::shared(), TABLE);
    read(&mut pipeline, &[("user", "ed"), ("password", "s3cret?")])
        .exits(1)
        .says(&["Access denied"]);
    read(&mut pipeline, &[("password", "s3cret")]).succeeds();
    read(&mut pipeline, &[("user", "old")]).exits(1).says(&["mysql_old_password", "ed25519"]);
}

#[test]
fn a_password_too_long_to_encrypt_is_told_to_use_tls() {
    let (mysql, user, password) = (Mysql::shared(), unique("user"), "s3cret".repeat(40));
    mysql.sql(&format!(
        "CREATE USER {user} IDENTIFIED BY '{password}'; \
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ));
    let pipeline = Pipeline::on(&mysql, &Kafka::shared(), TABLE).with("mysql.user", user);
    let mut pipeline = pipeline.with("mysql.password", password);
    let refused = read(&mut pipeline, &[("ssl_mode", "disabled")]);
    refused.exits(1).says(&["too long", "ssl_mode"]).hides("panicked");
    read(&mut pipeline, &[("ssl_mode", "required")]).succeeds();
}

#[test]
fn a_server_without_tls_is_read_only_by_the_modes_that_allow_it() {
    let (mut pipeline, _) = requiring(&Mysql::private("mysql-5.7", &["--", "--skip-ssl"]), "NONE");
    read(&mut pipeline, &[("ssl_mode", "preferred")]).succeeds();
    read(&mut pipeline, &[("ssl_mode", "disabled")]).succeeds();
    for mode in ["required", "verify-ca", "verify-identity"] {
        read(&mut pipeline, &[("ssl_mode", mode)]).exits(1).says(&["offers no TLS", "ssl_mode"]);
    }
}

#[test]
fn only_a_client_certificate_that_the_server_trusts_logs_in() {
    let (mut pipeline, _) = requiring(&Mysql::secured(), "SUBJECT '/CN=client'");
    let mut with =
        |certificate, key| read(&mut pipeline, &[("ssl_cert", certificate), ("ssl_key", key)]);
    with("client.pem", "client.key").succeeds();
    with("", "").exits(1).says(&["ssl_cert"]);
    with("server.pem", "server.key").exits(1).says(&["ssl_cert"]);
    with("stranger.pem", "stranger.key").exits(1).says(&["ssl_cert"]);
    with("client.pem", "stranger.key").exits(2).says(&["not a certificate and its key"]);
    with("client.key", "client.pem").exits(2).says(&["PEM"]);
}

#[test]
fn a_password_and_a_certificate_are_read_again_at_a_reconnect() {
    let (mysql, folder) = (Mysql::secured(), TempDir::new().unwrap());
    let (pipeline, user) = requiring(&mysql, "SUBJECT '/CN=client'");
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let issue = |password: &str, subject: &str| {
        std::fs::write(path("password"), format!("{password}\n")).unwrap();
        for ending in ["pem", "key"] {
            std::fs::copy(mysql.certificate(&format!("{subject}.{ending}")), path(ending)).unwrap();
        }
    };
    issue(PASSWORD, "client");
    let pipeline = pipeline
        .with("mysql.password", format!("{{{{ file('{}') }}}}", path("password")))
        .with("mysql.ssl_mode", "verify-identity")
        .with("mysql.ssl_ca", mysql.certificate("ca.pem"))
        .with("mysql.ssl_cert", path("pem"))
        .with("mysql.ssl_key", path("key"));
    let mut running = pipeline.spawn(&["--log-level", "trace"]).ready();
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 1);
    // A change that has come through shows that the start is over, with all its logins.
    pipeline.sql("INSERT INTO t VALUES (2)");
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 2);

    // The server goes first, and the files follow one by one.
    mysql.sql(&format!(
        "ALTER USER {user} IDENTIFIED BY 's3cret-again' REQUIRE SUBJECT '/CN=server'"
    ));
    kill_reader(&pipeline, &user);
    pipeline.sql("INSERT INTO t VALUES (3)");
    running.wait_for_log("retrying.*Access denied|Access denied.*retrying");
    std::fs::copy(mysql.certificate("server.pem"), path("pem")).unwrap();
    running.wait_for_log("retrying.*not a certificate and its key");
    issue("s3cret-again", "server");
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 3);
    running.terminate().succeeds().says(&["retrying"]).hides("s3cret");
    pipeline.assert_matches();
}

//! Logins to MySQL with a password in clear text, with a token, and over a Unix socket.

use tempfile::{NamedTempFile, TempDir};

use super::mysql_security::{read, requiring};
use super::{Report, TABLE, kill_reader};
use crate::support::{ClearPasswordFront, Kafka, Mysql, Outcome, Pipeline, unique};

fn behind_a_front() -> (Pipeline, ClearPasswordFront, String) {
    let (mysql, user) = (Mysql::secured(), unique("user"));
    mysql.sql(&format!(
        "CREATE USER {user}; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ));
    let front = ClearPasswordFront::before(&mysql);
    let pipeline = Pipeline::on(&mysql, &Kafka::shared(), TABLE)
        .with("mysql.user", user.as_str())
        .with("mysql.port", i64::from(front.port));
    (pipeline, front, user)
}

#[test]
fn a_token_from_a_file_goes_only_to_a_verified_server_and_is_read_again() {
    let ((mut pipeline, front, user), file) = (behind_a_front(), NamedTempFile::new().unwrap());
    let issue = |token: &str| {
        std::fs::write(&file, format!("\u{feff}{token}\r\n")).unwrap();
        front.admit(token);
    };
    // Azure's are about so long.
    let first = "s3cret-1".repeat(300);
    issue(&first);
    pipeline.set("mysql.password", format!("{{{{ file('{}') }}}}", file.path().display()));
    for (mode, authority) in [("disabled", ""), ("required", ""), ("preferred", "ca.pem")] {
        let outcome = read(&mut pipeline, &[("ssl_mode", mode), ("ssl_ca", authority)]);
        outcome.exits(1).says(&["clear text", "verify-identity"]).hides("retrying");
    }
    assert!(Report::of(&pipeline, 3).fix("problem", "clear text").contains("verify-identity"));
    // The system's authorities vouch for anyone who has some name.
    pipeline = pipeline.with("mysql.ssl_mode", "verify-ca").without("mysql.ssl_ca");
    let mut run = pipeline.command("run", &["--stdout", "--until-caught-up"]);
    run.env("SSL_CERT_FILE", pipeline.mysql.certificate("ca.pem"));
    Outcome::of(&mut run).exits(1).says(&["clear text"]);
    assert_eq!(front.take_received(), [""; 0]);

    read(&mut pipeline, &[("ssl_mode", "verify-identity"), ("ssl_ca", "ca.pem")]).succeeds();
    let received = front.take_received();
    assert!(received.len() > 1 && received.iter().all(|it| *it == first));
    let running = pipeline.spawn(&["--log-level", "trace"]).ready();
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 1);
    issue("s3cret-2");
    kill_reader(&pipeline, &user);
    pipeline.sql("INSERT INTO t VALUES (2)");
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 2);
    running.terminate().succeeds().hides("s3cret");
    assert!(front.take_received().contains(&"s3cret-2".into()));
    pipeline.assert_matches();
}

#[test]
fn each_connection_logs_in_with_an_iam_token_and_each_mistake_is_named() {
    const HOST: &str = "shop.c1.eu-west-1.rds.amazonaws.com:3306";
    let (pipeline, front, user) = behind_a_front();
    let mut pipeline = pipeline.with("mysql.auth", "aws-iam").without("mysql.password");
    let run = |pipeline: &Pipeline, key: &str| {
        let mut run =
            pipeline.command("run", &["--stdout", "--until-caught-up", "--log-level", "trace"]);
        run.env_clear().envs([
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
            ("AWS_ACCESS_KEY_ID", key),
            ("AWS_SECRET_ACCESS_KEY", "s3cret"),
            ("AWS_SESSION_TOKEN", "s3cret-session"),
        ]);
        Outcome::of(&mut run).hides("s3cret").hides("X-Amz-Signature")
    };
    run(&pipeline, "AKID").exits(2).says(&["mysql.auth", "verify-identity"]);
    pipeline.set("mysql.ssl_mode", "verify-identity");
    pipeline.set("mysql.ssl_ca", pipeline.mysql.certificate("ca.pem"));
    run(&pipeline, "AKID").exits(2).says(&["aws_region"]);
    pipeline.set("mysql.aws_host", HOST);
    pipeline.set("mysql.aws_profile", "absent");
    run(&pipeline, "AKID").exits(1).says(&["profile `absent`"]);
    let pipeline = pipeline.without("mysql.aws_profile");
    front.admit(&format!(
        "{HOST}/?Action=connect&DBUser={user}&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=AKID%2F"
    ));
    run(&pipeline, "OTHER").exits(1).says(&["Access denied", "rds-db:connect"]);
    assert_eq!(run(&pipeline, "AKID").succeeds().json_lines().len(), 1);
    let is_signed = |token: &String| {
        token.contains("%2Feu-west-1%2Frds-db%2F")
            && token.contains("Security-Token=s3cret-session")
    };
    let received = front.take_received();
    assert!(received.len() > 2 && received.iter().all(is_signed), "{received:?}");
}

#[test]
fn a_unix_socket_takes_the_place_of_the_host() {
    let (mysql, folder) = (Mysql::secured(), TempDir::new().unwrap());
    // A socket's own path may be too long to connect to.
    let link = folder.path().join("mysql.sock");
    let socket =
        std::path::Path::new(&mysql.value("SELECT @@datadir")).join(mysql.value("SELECT @@socket"));
    let (pipeline, user) = requiring(&mysql, "NONE");
    let mut pipeline = pipeline
        .without("mysql.host")
        .without("mysql.port")
        .with("mysql.socket", link.to_str().unwrap());
    assert!(Report::of(&pipeline, 3).fix("problem", "mysql.sock").contains("[mysql] socket"));
    std::os::unix::fs::symlink(socket, &link).unwrap();
    // The first login finds nothing cached, and sends the password itself.
    pipeline.catch_up().hides("unused");
    pipeline.sql("INSERT INTO t VALUES (2)");
    pipeline.catch_up();
    pipeline.assert_matches();
    pipeline.sql("DELETE FROM t WHERE id = 2");
    mysql.sql(&format!("ALTER USER {user} IDENTIFIED WITH sha256_password BY 's3cret'"));
    read(&mut pipeline, &[("password", "s3cret")]).succeeds();
    mysql.sql(&format!("ALTER USER {user} REQUIRE SSL"));
    read(&mut pipeline, &[("ssl_mode", "verify-ca"), ("ssl_ca", "ca.pem")]).succeeds();
}

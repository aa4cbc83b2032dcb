//! GSSAPI, against MIT's KDC. It is one test, since the shared broker has one keytab.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::{pipeline_with, stream_until};
use crate::support::{Outcome, Pipeline, Running, project_path};

#[test]
fn a_keytab_keeps_a_worker_logged_in_and_check_names_what_is_wrong() {
    let ((mut pipeline, user), folder) = (pipeline_with("GSSAPI"), TempDir::new().unwrap());
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let mut kdc = Command::new(project_path("scripts/stack"));
    kdc.args(["kdc", &path(""), &port.to_string(), &user]);
    let mut kdc = Running::spawn(kdc.arg(pipeline.kafka.certificate("broker.keytab")));
    kdc.wait_for_log("commencing operation");
    let command = |pipeline: &Pipeline, subcommand, flags: &[&str]| {
        let mut command = pipeline.command(subcommand, flags);
        command.env("KRB5_CONFIG", path("krb5.conf")).env_remove("KRB5CCNAME");
        command
    };
    let set = |pipeline: &mut Pipeline, name: &str, value: &str| {
        pipeline.set(&format!("kafka.properties.sasl.kerberos.{name}"), value);
    };
    let check_finds = |pipeline: &Pipeline, texts: [&str; 2]| {
        let report = Outcome::of(&mut command(pipeline, "check", &[])).exits(3).stdout;
        assert!(texts.iter().all(|text| report.contains(text)), "{report}");
    };
    check_finds(&pipeline, ["cannot get a Kerberos ticket", "sasl.kerberos.keytab"]);
    set(&mut pipeline, "keytab", &path("absent"));
    check_finds(&pipeline, ["cannot read sasl.kerberos.keytab", "correct the path"]);
    set(&mut pipeline, "keytab", &path("user.keytab"));
    Outcome::of(&mut command(&pipeline, "check", &[])).succeeds();
    set(&mut pipeline, "principal", "stranger");
    check_finds(&pipeline, ["ticket for stranger", "klist -k"]);
    set(&mut pipeline, "principal", &format!("{user}@BINWAKE.TEST"));
    set(&mut pipeline, "service.name", "other");
    check_finds(&pipeline, ["not found in Kerberos database", "sasl.kerberos.service.name"]);
    set(&mut pipeline, "service.name", "kafka");

    let group = format!("{}-GROUP", pipeline.prefix);
    let running = Running::spawn(&mut command(&pipeline, "run", &["--group", &group])).ready();
    // A ticket lasts 12 s, and a session 4 s.
    let enough = Instant::now() + Duration::from_secs(17);
    stream_until(&pipeline, &running, || Instant::now() > enough);
    running.terminate().succeeds();
    pipeline.assert_matches();

    kdc.kill();
    check_finds(&pipeline, ["Cannot contact any KDC", "check that the KDC runs"]);
}

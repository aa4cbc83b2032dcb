//! Hosted MySQL: how it is known, what it logs by itself, and the advice that fits it.

use crate::setup::Report;
use crate::support::{Kafka, Mysql, Pipeline, Proxy, wait_until};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)";

/// These services are known by their version, which only MariaDB lets a test choose.
fn hosted(suffix: &str, setting: &str) -> Pipeline {
    let version = format!("--version=10.11.19-MariaDB-{suffix}");
    let mysql = Mysql::private("mariadb", &["--", &version, "--binlog-row-image=MINIMAL", setting]);
    Pipeline::on(&mysql, &Kafka::shared(), TABLE)
}

#[test]
fn on_azure_a_retention_of_0_is_none_and_a_short_wait_timeout_does_no_harm() {
    let mut pipeline = hosted("azure", "--binlog-expire-logs-seconds=0");
    let report = Report::of(&pipeline, 3);
    let fix = report.fix("problem", "binlog_row_image");
    assert!(fix.contains("az mysql flexible-server parameter set"), "{fix}");
    let fix = report.fix("warning", "on Azure keeps no binlog");
    assert!(fix.ends_with("--name binlog_expire_logs_seconds --value 604800"), "{fix}");

    // The session is idle while Kafka keeps the start waiting.
    let mut root = pipeline.session();
    root.sql("SET GLOBAL binlog_row_image = FULL, GLOBAL wait_timeout = 1");
    let proxy = Proxy::to_broker(&pipeline.kafka);
    pipeline.set("kafka.brokers", proxy.address());
    proxy.freeze_all();
    let running = pipeline.spawn(&["--until-caught-up"]);
    let idle = "SELECT 1 FROM information_schema.PROCESSLIST WHERE USER = 'cdc' AND TIME >= 2";
    wait_until("a session outlasts wait_timeout", || !root.rows(idle).is_empty());
    root.sql("SET GLOBAL wait_timeout = DEFAULT");
    proxy.thaw();
    running.wait().succeeds().warns_of("on Azure keeps no binlog");
    pipeline.assert_matches();
}

#[test]
fn on_cloud_sql_the_remedies_are_googles() {
    let report = Report::of(&hosted("google", "--skip-log-bin"), 3);
    assert!(report.fix("problem", "log_bin").contains("patch INSTANCE --enable-bin-log"));
    assert!(report.fix("problem", "row_image").contains("--database-flags=binlog_row_image=full"));
    assert_eq!(report.all("warning"), []);
}

#[test]
fn what_rds_writes_for_itself_causes_no_repair_and_its_hours_are_the_retention() {
    let mysql =
        Mysql::private("mariadb", &["--", "--basedir=/rdsdbbin/mariadb/", "--skip-name-resolve"]);
    mysql.sql(
        "CREATE TABLE mysql.rds_configuration (name TEXT, value TEXT);
         INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', '72');
         CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT);
         CREATE TABLE mysql.rds_sysinfo (name TEXT, value TEXT)",
    );
    let pipeline = Pipeline::on(&mysql, &Kafka::shared(), TABLE);
    pipeline.catch_up();
    let beat = "INSERT INTO mysql.rds_heartbeat2(id, value) values (1,5) ON DUPLICATE KEY UPDATE value = 5";
    mysql.sql(&format!(
        "SET binlog_format = STATEMENT; {beat}; SET STATEMENT max_statement_time=60 FOR {beat}6;
         INSERT INTO mysql.rds_sysinfo(name, value) values ('innodb_txn_key','Thu');
         DELETE FROM mysql.rds_sysinfo where name = 'innodb_txn_key'"
    ));
    let summary = pipeline.catch_up().hides("statement").summary();
    assert_eq!(summary["repairs"], serde_json::json!({}));
    let status = crate::support::Outcome::of(&mut pipeline.command("status", &["--json"]));
    let left = status.json_lines()[0]["binlog_expires_in_seconds"].as_f64().unwrap();
    assert!((71.0..=72.0).contains(&(left / 3600.0)), "{left}");
}

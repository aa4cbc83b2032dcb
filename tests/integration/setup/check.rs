//! `binwake check` on MySQL, the tables, the topics and the stored state.

use super::{Report, TABLE};
use crate::support::{Kafka, Mysql, Outcome, Pipeline, Proxy, unique, wait_until};

/// The statements that a fix tells the reader to run.
fn statements(fix: &str) -> Vec<String> {
    let pattern =
        r"(GRANT .*? TO '\w+'@'[^']+'|SET (PERSIST|GLOBAL) \w+ = [\w']+|ALTER TABLE .* KEY)";
    let found = regex::Regex::new(pattern).unwrap();
    found.find_iter(fix).map(|found| found.as_str().to_owned()).collect()
}

#[test]
fn a_sound_pipeline_passes_and_nothing_is_created() {
    let pipeline = Pipeline::new(TABLE);
    let text = Outcome::of(&mut pipeline.command("check", &[])).succeeds().stdout;
    for part in ["resumed by GTID", "1 table to capture", "may be taken", "0 problems, 0 warnings"]
    {
        assert!(text.contains(part), "{text}");
    }
    assert_eq!(pipeline.kafka.topics(&pipeline.prefix), [""; 0]);
    assert_eq!(pipeline.kafka.topics(&pipeline.state_topic()), [""; 0]);
}

#[test]
fn a_setting_without_effect_is_a_note_of_check_and_a_warning_of_a_run() {
    let pipeline = Pipeline::new(TABLE).with("kafka.properties.sasl.password", "hunter2");
    let told = "`sasl.password` is unused: security.protocol";
    assert!(Report::of(&pipeline, 0).fix("note", told).contains("remove it"));
    let outcome = pipeline.run(&["--stdout", "--until-caught-up"]);
    outcome.succeeds().warns_of(told).hides("hunter2");
}

#[test]
fn a_running_pipeline_is_neither_fenced_nor_evicted() {
    // Behind an address that does not answer, check cannot see it and has only the state to go by.
    let (mut pipeline, nobody) = (Pipeline::new(TABLE), Proxy::refusing());
    pipeline.set("mysql.server_id", fastrand::i64(100_000..1 << 31));
    let running = pipeline.spawn(&["--max-records", "2"]).ready();
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 1);
    Report::of(&pipeline, 0).fix("note", "was not tried");
    pipeline.set("mysql.port", i64::from(nobody.port()));
    Report::of(&pipeline, 3).fix("note", "was not tried");
    pipeline.sql("INSERT INTO t VALUES (2)");
    assert_eq!(running.wait().succeeds().summary()["retries"], 0);
    pipeline.assert_matches();
}

#[test]
fn trying_the_transactional_id_fences_nobody() {
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
    let (pipeline, patience) = (Pipeline::new(TABLE), crate::support::PATIENCE);
    let identity = Outcome::of(&mut pipeline.command("identity", &[])).json_lines().remove(0);
    let (mut config, topic) = (pipeline.kafka.client_config(), unique("held"));
    pipeline.kafka.create_topic(&topic, 1, &[]);
    config.set("transactional.id", identity["transactional_id"].as_str().unwrap());
    let holder: BaseProducer = config.create().unwrap();
    holder.init_transactions(patience).unwrap();
    holder.begin_transaction().unwrap();
    holder.send(BaseRecord::to(&topic).key("k").payload("v")).unwrap();
    assert!(Report::of(&pipeline, 0).0["passed"].to_string().contains("may be taken"));
    holder.commit_transaction(patience).unwrap();
}

#[test]
fn every_fault_of_the_server_is_found_at_once_and_its_sql_cures_it() {
    let settings =
        "--binlog-format=STATEMENT --binlog-row-image=MINIMAL --binlog-expire-logs-seconds=60";
    let options: Vec<_> = ["--gtid", "off", "--"].into_iter().chain(settings.split(' ')).collect();
    let mysql = Mysql::private("mysql-8.4", &options);
    let schema = "CREATE TABLE t (id INT PRIMARY KEY, hidden INT); CREATE TABLE keyless (n INT)";
    let mut pipeline = Pipeline::on(&mysql, &Kafka::shared(), schema).with("mysql.user", "few");
    let password = mysql.account().1;
    pipeline.sql(&format!(
        "CREATE USER few@'127.0.0.%' IDENTIFIED BY '{password}'; \
         GRANT SELECT (id) ON t TO few@'127.0.0.%'; GRANT SELECT ON keyless TO few@'127.0.0.%'"
    ));
    let report = Report::of(&pipeline, 3);
    let problems = [
        "binlog_format",
        "binlog_row_image",
        "BINARY LOG STATUS",
        "cannot read the binlog",
        "every column",
    ];
    let mut fixes = problems.map(|text| report.fix("problem", text)).to_vec();
    fixes.extend(
        ["retention", "no primary key", "does not see"].map(|text| report.fix("warning", text)),
    );
    let notes = ["gtid_mode is OFF", "sync_binlog is 0", "innodb_flush_log_at_trx_commit is 2"];
    fixes.extend(notes.map(|text| report.fix("note", text)));
    fixes.into_iter().flat_map(statements).for_each(|statement| mysql.sql(&statement));
    assert!(report.fix("note", "refuses 3 replicas").contains("[kafka] replication = 1"));
    pipeline.set("kafka.replication", 1);
    assert_eq!(Report::of(&pipeline, 0).0["findings"], serde_json::json!([]));
    pipeline.catch_up();

    mysql.sql("CREATE DATABASE unread; FLUSH BINARY LOGS");
    wait_until("the purge", || {
        mysql.sql(&format!("PURGE BINARY LOGS TO '{}'", mysql.position().file));
        mysql.rows("SHOW BINARY LOGS").len() == 1
    });
    let state_set = format!("binwake state set {} --latest", pipeline.path());
    assert!(Report::of(&pipeline, 3).fix("problem", "purged").contains(&state_set));
    pipeline.set("mysql.server_id", i64::from(mysql.port()));
    Report::of(&pipeline, 3).fix("problem", "is the server's own");
}

#[test]
fn on_rds_the_remedies_are_amazons() {
    // RDS is known by where it is installed, and keeps its retention in a table.
    let settings = ["--basedir=/rdsdbbin/mysql/", "--skip-log-bin", "--binlog-row-image=MINIMAL"];
    let mysql = Mysql::private("mysql-8.4", &[&["--gtid", "off", "--"][..], &settings].concat());
    let pipeline = Pipeline::on(&mysql, &Kafka::shared(), TABLE);
    Report::of(&pipeline, 3).fix("note", "did not check the binlog retention");
    mysql.sql(
        "CREATE TABLE mysql.rds_configuration (name TEXT, value TEXT); \
         INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL)",
    );
    let report = Report::of(&pipeline, 3);
    assert_eq!(report.all("problem").len(), 2);
    for (level, text, fix) in [
        ("problem", "log_bin", "--backup-retention-period 1"),
        ("problem", "binlog_row_image", "ParameterName=binlog_row_image,ParameterValue=FULL"),
        ("warning", "hours' is NULL", "mysql.rds_set_configuration('binlog retention hours', 168)"),
        ("note", "gtid_mode", "ParameterName=gtid-mode,ParameterValue=ON"),
    ] {
        assert!(report.fix(level, text).contains(fix), "{text}");
    }
    mysql.sql("UPDATE mysql.rds_configuration SET value = '72'");
    assert_eq!(Report::of(&pipeline, 3).all("warning"), []);
}

#[test]
fn what_may_leave_a_topic_wrong_is_a_warning() {
    let pipeline = Pipeline::new(
        "CREATE TABLE parent (id INT PRIMARY KEY, note LONGTEXT); INSERT INTO parent VALUES (1, 'x'); \
         CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE); \
         CREATE TABLE large (id INT PRIMARY KEY, data LONGBLOB); INSERT INTO large VALUES (1, REPEAT('x', 450000))",
    );
    let database = pipeline.database.clone();
    let pipeline = pipeline
        .with("capture.tables", format!("{database}.*, {database}.PARENT, nowhere.*"))
        .with("capture.exclude_tables", format!("{database}.secrets"))
        .with("repair.enabled", false);
    let report = Report::of(&pipeline, 3);
    assert_eq!((report.all("problem").len(), report.all("warning").len()), (0, 5));
    report.fix("warning", "child has the cascading foreign key");
    report.fix("warning", ".secrets` in [capture] exclude_tables");
    assert!(report.fix("warning", ".PARENT`").contains("letter case"));
    assert!(report.fix("warning", "`nowhere.*`").contains("GRANT SELECT ON `nowhere`.* TO 'cdc'"));
    assert!(report.fix("warning", "large has a row of about 600000").contains("bytes=2097152"));
    pipeline.run(&["--stdout", "--until-caught-up"]).warns_of("nowhere.*");
    let text = Outcome::of(&mut pipeline.command("check", &["--allow-warnings"])).succeeds().stdout;
    assert!(text.lines().any(|line| line.contains("WARN") && line.contains(".child")), "{text}");
}

#[test]
fn what_hampers_a_repair_is_a_warning_and_a_cascade_is_none() {
    let cascading = |table, parent| {
        format!(
            "CREATE TABLE {table} (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES {parent} (id) \
             ON DELETE CASCADE)"
        )
    };
    let tables = [TABLE.to_owned(), cascading("link", "t"), cascading("child", "link")];
    let (pipeline, user) = (Pipeline::new(&tables.join("; ")), unique("user"));
    let (database, topic) = (pipeline.database.clone(), pipeline.topic("child"));
    pipeline.sql(&format!(
        "CREATE USER {user} IDENTIFIED BY '{}'; \
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}; \
         GRANT SELECT ON child TO {user}; GRANT SELECT ON link TO {user}",
        pipeline.mysql.account().1
    ));
    pipeline.kafka.create_topic(&topic, 1, &[]);
    let mut pipeline = pipeline
        .with("mysql.user", user.as_str())
        .with("mysql.server_id", fastrand::i64(100_000..1 << 31))
        .with("capture.tables", format!("{database}.child"))
        .with("repair.keep_rows", format!("{database}.child, {database}.chlid"));
    let report = Report::of(&pipeline, 3);
    assert_eq!((report.all("problem").len(), report.all("warning").len()), (0, 3));
    report.fix("warning", &format!("[\"{database}.chlid\"] of [repair] keep_rows"));
    let compact = report.fix("warning", &format!("old records of topic {topic}."));
    assert!(compact.contains("cleanup.policy=compact"), "{compact}");
    let grant = report.fix("warning", &format!("may not read {database}.t."));
    statements(grant).iter().for_each(|statement| pipeline.sql(statement));
    pipeline.set("repair.keep_rows", format!("{database}.child"));
    pipeline.set("kafka.topic_config", toml::toml! { "cleanup.policy" = "delete" });
    Report::of(&pipeline, 0).fix("note", "old records of topic");
    pipeline.sql(&format!("DROP USER {user}"));
}

#[test]
fn unclean_leader_election_is_a_warning_for_old_and_new_topics() {
    const UNCLEAN: &str = "unclean.leader.election.enable";
    let pipeline =
        Pipeline::new("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY)");
    let topic = pipeline.topic("b");
    pipeline.kafka.create_topic(&topic, 1, &[(UNCLEAN, "true")]);
    let report = Report::of(&pipeline, 3);
    let fix = report.fix("warning", &format!("election is on for topic {topic}:"));
    assert!(fix.contains(&format!("--topic {topic} --add-config {UNCLEAN}=false")), "{fix}");

    let setting = toml::toml! { "unclean.leader.election.enable" = "true" };
    let pipeline = pipeline.with("kafka.topic_config", setting);
    Report::of(&pipeline, 3).fix("warning", &format!("{} and 1 more", pipeline.topic("a")));
}

#[test]
fn every_fault_of_the_topics_is_found_at_once() {
    let schema = "CREATE TABLE `t$1` (id INT PRIMARY KEY); CREATE TABLE t_1 (id INT PRIMARY KEY); \
                  CREATE TABLE keyless (n INT)";
    let pipeline = Pipeline::new(schema)
        .with("kafka.replication", 2)
        .with("kafka.timeout", "1h")
        .with("capture.spill_dir", "absent");
    pipeline.kafka.create_topic(&pipeline.state_topic(), 1, &[]);
    pipeline.kafka.create_topic(&pipeline.topic("keyless"), 1, &[("cleanup.policy", "compact")]);
    let report = Report::of(&pipeline, 3);
    assert_eq!(report.all("problem").len(), 5);
    for text in ["collide", "replication 2", "cleanup.policy=delete", "is compacted", "absent"] {
        report.fix("problem", text);
    }
    assert_eq!(report.fix("note", "transaction.max.timeout.ms"), "set [kafka] timeout = \"15m\"");
}

#[test]
fn the_settings_that_shape_records_are_held_against_the_tables() {
    let pipeline = Pipeline::new(
        "CREATE TABLE t (code INT NOT NULL, data LONGBLOB); INSERT INTO t VALUES (1, REPEAT('x', 2000000))",
    );
    let table = format!("{}.t", pipeline.database);
    let mut pipeline = pipeline
        .with("records.key_columns", format!("{table}.code"))
        .with("records.heartbeat", "10s")
        .with("columns.exclude", format!("{table}.data"));
    assert!(Report::of(&pipeline, 0).0["passed"].to_string().contains("3 more can be created"));
    pipeline.set("columns.exclude", format!("{table}.date"));
    pipeline.set("start.position", "binlog.999999:4");
    let report = Report::of(&pipeline, 3);
    report.fix("problem", ".date in [columns] matches no column");
    report.fix("warning", "any record of that row would stop the pipeline");
    report.fix("problem", "cannot start from binlog.999999");
}

#[test]
fn servers_that_do_not_answer_are_all_named() {
    let (nobody, pipeline) = (Proxy::refusing(), Pipeline::new(TABLE));
    let (down, up) =
        (format!("127.0.0.1:{}", nobody.port()), format!("127.0.0.1:{}", pipeline.mysql.port()));
    let pipeline = pipeline.with("mysql.host", vec![down.as_str(), &up]);
    Report::of(&pipeline, 3).fix("warning", &format!("MySQL at {down}"));
    let pipeline = pipeline.with("mysql.host", down.as_str()).with("kafka.brokers", down.as_str());
    let report = Report::of(&pipeline.with("kafka.connect_for", "0s"), 3);
    report.fix("problem", &format!("MySQL at {down}"));
    report.fix("problem", &format!("Kafka at {down}"));
}

#[test]
fn a_server_id_in_use_is_a_problem_where_it_would_evict() {
    for (kind, level) in [("mysql-8.4", "warning"), ("mariadb", "problem")] {
        let id = i64::from(fastrand::u32(100_000..));
        let new = || {
            Pipeline::on(&Mysql::shared_of(kind), &Kafka::shared(), TABLE)
                .with("mysql.server_id", id)
        };
        let (first, second) = (new(), new());
        let _running = first.start();
        first.kafka.wait_for_records(&first.topic("t"), 1);
        Report::of(&second, 3).fix(level, &format!("server_id {id} is in use"));
    }
    let mariadb = Pipeline::on(&Mysql::shared_of("mariadb"), &Kafka::shared(), TABLE);
    let twins = mariadb.with("pipeline.for_each", "a, b").with("mysql.server_id", 77_777);
    Report::of(&twins, 3).fix("problem", "|b has server_id 77777 too");
}

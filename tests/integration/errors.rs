//! What is wrong at the start is told with its cause and its fix, and has the right exit code.

use crate::support::{
    Fleet, Kafka, Mysql, Outcome, Pipeline, Proxy, binwake, packet_relay, unique, wait_until,
};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY)";

fn attempt(pipeline: &Pipeline) -> Outcome {
    let outcome = pipeline.run(&["--until-caught-up"]).hides(pipeline.mysql.account().1);
    assert_eq!(pipeline.kafka.topics(&pipeline.prefix), [""; 0]);
    outcome
}

#[test]
fn a_bad_file_or_flag_exits_2() {
    let pipeline = || Pipeline::new(TABLE);
    attempt(&pipeline().with("mysql.pasword", "x")).exits(2).says(&["pasword", "password"]);
    attempt(&pipeline().without("pipeline.flow")).exits(2).says(&["flow"]);
    attempt(&pipeline().with("mysql.user", "{{ env.BINWAKE_UNSET }}"))
        .exits(2)
        .says(&["BINWAKE_UNSET"]);
    pipeline().run(&["--max-duration", "soon"]).exits(2).says(&["--max-duration"]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("broken.toml");
    let run = || Outcome::of(binwake(&["run"]).arg(&path));
    run().exits(2).says(&["broken.toml"]);
    std::fs::write(&path, "[pipeline]\nnamespace = shop\n").unwrap();
    run().exits(2).says(&["broken.toml:2"]);
}

#[test]
fn a_wrong_password_names_the_user_and_the_setting_but_not_the_password() {
    let pipeline = Pipeline::new(TABLE).with("mysql.password", "not-the-right-one");
    attempt(&pipeline)
        .exits(1)
        .says(&["[mysql] user", "cdc", "password"])
        .hides("not-the-right-one");
}

#[test]
fn line_ends_after_a_secret_are_dropped_and_a_space_or_a_reference_is_pointed_out() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let template = format!("{{{{ file('{}') }}}}", file.path().display());
    let pipeline = Pipeline::new(TABLE).with("mysql.password", template);
    let run_with = |ending: &str| {
        std::fs::write(&file, [pipeline.mysql.account().1, ending].concat()).unwrap();
        pipeline.run(&["--stdout", "--until-caught-up"])
    };
    run_with("\r\n\r\n").succeeds();
    run_with("\r\n  \r\n").exits(1).says(&["spaces or quotes around it"]).hides("`${`");
    run_with(" \r\n").exits(1).says(&["spaces or quotes around it"]);
    let mut pipeline = pipeline;
    for password in ["pre-${HUNTER}", "${HUNTER}:3306", "${{ 'HUNTER' }}", "$(cat HUNTER)"] {
        pipeline = pipeline.with("mysql.password", password);
        attempt(&pipeline).exits(1).says(&["Access denied", "holds `${` or `$(`"]).hides("HUNTER");
    }
}

#[test]
fn each_missing_grant_is_named_with_the_statement_that_gives_it() {
    let grants = ["SELECT", "REPLICATION SLAVE", "REPLICATION CLIENT"];
    for missing in grants {
        let user = unique("user");
        let pipeline = Pipeline::new(TABLE).with("mysql.user", user.as_str());
        let given = Vec::from_iter(grants.into_iter().filter(|grant| *grant != missing)).join(", ");
        let password = pipeline.mysql.account().1;
        pipeline.sql(&format!(
            "CREATE USER {user} IDENTIFIED BY '{password}'; GRANT {given} ON *.* TO {user}"
        ));
        attempt(&pipeline).exits(1).says(&["GRANT", missing, &user]);
        pipeline.sql(&format!("DROP USER {user}"));
    }
}

#[test]
fn a_server_without_a_binlog_is_told_how_to_get_one() {
    let mysql = Mysql::private("mysql-8.4", &["--gtid", "off", "--", "--skip-log-bin"]);
    attempt(&Pipeline::on(&mysql, &Kafka::shared(), TABLE)).exits(1).says(&["log_bin"]);
}

#[test]
fn an_unreachable_mysql_is_named_by_address() {
    let nobody = Proxy::refusing();
    let pipeline = Pipeline::new(TABLE)
        .with("mysql.port", i64::from(nobody.port()))
        .with("mysql.connect_for", "2s");
    attempt(&pipeline).exits(1).says(&[&format!("127.0.0.1:{}", nobody.port()), "[mysql] host"]);
}

#[test]
fn an_unreachable_broker_is_named_by_address() {
    let nobody = Proxy::refusing();
    let address = format!("127.0.0.1:{}", nobody.port());
    let pipeline = Pipeline::new(TABLE)
        .with("kafka.brokers", address.as_str())
        .with("kafka.connect_for", "2s");
    attempt(&pipeline).exits(1).says(&[&address, "[kafka] brokers"]);
}

#[test]
fn a_server_error_is_shown_as_itself_and_not_as_an_outage() {
    const UNKNOWN: &[u8] = b"\x0d\0\0\x01\xff\x0f\x27#HY000Oops";
    const TOO_SLOW: &[u8] = b"\x0d\0\0\x01\xff\xd0\x0b#HY000Slow";
    for (answer, texts) in
        [(UNKNOWN, ["9999: Oops", "perror"]), (TOO_SLOW, ["3024: Slow", "max_execution_time"])]
    {
        let pipeline = Pipeline::new(TABLE).with("mysql.ssl_mode", "disabled");
        let port = packet_relay(pipeline.mysql.port(), move |packet| {
            packet.ends_with(b"SHOW GRANTS").then_some(answer)
        });
        let pipeline = pipeline.with("mysql.port", i64::from(port));
        attempt(&pipeline).exits(1).says(&texts).hides("server is up");
    }
}

#[test]
fn an_account_s_limits_are_named_and_two_connections_are_enough() {
    let user = unique("user");
    let mut pipeline = Pipeline::new(TABLE).with("mysql.user", user.as_str());
    let password = pipeline.mysql.account().1;
    pipeline.sql(&format!(
        "CREATE USER {user} IDENTIFIED BY '{password}' WITH MAX_USER_CONNECTIONS 1;
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ));
    attempt(&pipeline).exits(1).says(&["needs two", "WITH MAX_USER_CONNECTIONS"]);

    pipeline.sql(&format!("ALTER USER {user} WITH MAX_USER_CONNECTIONS 2"));
    pipeline.set("snapshot.mode", "never");
    pipeline.begin();
    pipeline.sql("INSERT INTO t VALUES (1)");
    pipeline.catch_up();
    pipeline.assert_matches();

    pipeline.sql(&format!("ALTER USER {user} WITH MAX_QUERIES_PER_HOUR 2"));
    let mut running = pipeline.spawn(&[]);
    running.wait_for_log("MAX_QUERIES_PER_HOUR 0");
    running.terminate().hides("server is up");
    pipeline.sql(&format!("DROP USER {user}"));
}

#[test]
fn pipelines_leave_connections_to_the_application_and_wait_for_more() {
    let mysql = Mysql::private("mariadb", &["--", "--max-connections=11"]);
    let mut fleet = Fleet::on(&mysql, &Kafka::shared(), 7);
    // Two of seven derived ids are equal in one run of fifty, and MariaDB then allows one reader.
    fleet.set("mysql.server_id", "700{{ iteration }}");
    // So that each needs connections of its own.
    fleet.set("mysql.timeout", "1{{ iteration }}s");
    fleet.set("retry.max_backoff", "1s");
    fleet.set("mysql.connect_for", "1s");
    let mut root = mysql.session();
    root.sql("SET GLOBAL max_statement_time = 0.000001");

    let mut application = Vec::from_iter((0..11).map_while(|_| mysql.connect(mysql.port()).ok()));
    let mut running = fleet.spawn(&[]);
    running.wait_for_log("error 1040");
    running.wait_for_log("raise the server's max_connections");
    application.truncate(3);
    running.wait_for_log("ready: reading");
    let streams =
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND = 'Binlog Dump'";
    let mut logins = || {
        let shown = root.rows("SHOW GLOBAL STATUS LIKE 'Connections'");
        shown[0][1].parse::<u64>().unwrap()
    };
    let before = logins();
    wait_until("the others to try again", || logins() > before + 30);
    assert!(root.value(streams).parse::<u64>().unwrap() <= 4);

    root.sql("SET GLOBAL max_connections = 100, GLOBAL max_statement_time = 0");
    fleet.start_writing();
    wait_until("every pipeline", || root.value(streams) == "7");
    fleet.assert_exact();
    running.terminate().succeeds().hides("server is up");
}

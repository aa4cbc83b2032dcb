//! `binwake relay` against a real broker: what it does with each record.

mod faults;
pub(crate) mod gate;
pub(crate) mod place;

use std::ffi::CStr;
use std::process::Command;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
use rdkafka::{Offset, TopicPartitionList, bindings};

use crate::support::{Kafka, Outcome, PATIENCE, Pipeline, Proxy, Record, binwake, project_path};
use gate::{Gate, counted, counts_of_every_kind, record};

#[test]
fn counts_go_up_and_records_over_the_threshold_become_dead_letters() {
    let gate = Gate::without_topics(Kafka::shared());
    let settings = [("retention.ms", "2592000000"), ("max.message.bytes", "500000")];
    gate.kafka.create_topic(&gate.from, 1, &settings);
    let (records, counts): (Vec<_>, Vec<_>) = counts_of_every_kind().into_iter().unzip();
    gate.fail(&records);
    let outcome = gate.run(&["--dead-letter", &gate.dead]).succeeds().hides("private-value");
    let outcome = outcome.says(&["key one-too-many", "RetryCount 4 is over the threshold 3"]);
    assert_eq!(outcome.stderr.matches("WARN malformed RetryCount").count(), 5);
    let summary = outcome.summary();
    let names = ["records", "forwarded", "skipped", "dead_lettered", "malformed"];
    assert_eq!(names.map(|name| summary[name].as_u64().unwrap()), [12, 9, 3, 3, 5]);

    let (again, dead) = (gate.kafka.read(&gate.to), gate.kafka.read(&gate.dead));
    assert_eq!((again.len(), dead.len()), (9, 3));
    for ((got, sent), count) in again.iter().chain(&dead).zip(&records).zip(counts) {
        assert_eq!((&got.key, &got.value), (&sent.key, &sent.value));
        assert_eq!(got.header("RetryCount"), [count], "{}", got.key_text());
    }
    let origin =
        ["OriginTopic", "OriginPartition", "OriginOffset"].map(|name| dead[0].header(name));
    assert_eq!(origin.concat(), [&gate.from, "0", "9"]);
    let created = |name| [&gate.to, &gate.dead].map(|topic| gate.kafka.topic_setting(topic, name));
    assert_eq!(created("retention.ms"), ["2592000000", "-1"]);
    assert_eq!(created("max.message.bytes"), ["2016384", "2016384"]);
}

#[test]
fn exhausted_records_are_kept_unless_the_relay_is_told_to_drop_them() {
    let gate = Gate::new(1);
    let dead = format!("{}.dead", gate.from);
    gate.fail(&[counted("dropped", "3")]);
    let summary = gate.run(&["--drop-exhausted"]).succeeds().says(&["key dropped"]).summary();
    assert_eq!([&summary["skipped"], &summary["dead_lettered"]], [1, 0]);
    assert!(gate.kafka.topics(&dead).is_empty());
    gate.fail(&[counted("kept", "3")]);
    assert_eq!(gate.run(&[]).succeeds().summary()["dead_letter"], *dead);
    assert_eq!(Vec::from_iter(gate.kafka.read(&dead).iter().map(Record::key_text)), ["kept"]);
    assert_eq!(gate.kafka.topic_setting(&dead, "retention.ms"), "-1");
}

#[test]
fn any_bytes_pass_untouched() {
    let gate = Gate::without_topics(Kafka::shared());
    gate.kafka.create_topic(&gate.from, 1, &[("max.message.bytes", "4000000")]);
    let headers = [("é", Some(&b"\xff\0"[..])), ("", Some(b"")), ("a", None), ("a", Some(b"2"))];
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(3_999_000).collect();
    let bytes = |bytes: &[u8]| Some(bytes.to_vec());
    let records = [
        (None, None, 1_700_000_000_123),
        (bytes(b""), bytes(b""), 1),
        (bytes(b"\xff\0\xfe"), None, -1),
        (bytes(b"large"), Some(noise), 1_700_000_000_000),
    ]
    .map(|(key, value, ms)| Record { key, value, timestamp: Some(ms), ..record("", &headers) });
    gate.fail(&records);
    gate.run(&["-X", "message.max.bytes=20000000"]).succeeds();

    let (sent, got) = (gate.kafka.read(&gate.from), gate.kafka.read(&gate.to));
    assert_eq!((sent.len(), got.len()), (4, 4));
    for (mut sent, got) in sent.into_iter().zip(got) {
        sent.headers.push(("RetryCount".into(), bytes(b"1")));
        assert_eq!((got.key, got.timestamp, got.headers), (sent.key, sent.timestamp, sent.headers));
        assert!(got.value == sent.value, "the value at offset {} changed", sent.offset);
    }
}

#[test]
fn records_without_a_key_follow_their_partition() {
    let gate = Gate::new(3);
    gate.kafka.create_topic(&gate.to, 2, &[]);
    let keyless = |n: i32| Record {
        partition: n % 3,
        value: Some(n.to_string().into()),
        ..Record::default()
    };
    gate.fail(&(0..30).map(keyless).collect::<Vec<_>>());
    gate.run(&[]).succeeds();
    let mut next = [0, 1, 2];
    for got in gate.kafka.read(&gate.to) {
        let n = got.json().as_u64().unwrap() as usize;
        assert_eq!((got.partition as usize, n), (n % 3 % 2, next[n % 3]));
        next[n % 3] += 3;
    }
    assert_eq!(next, [30, 31, 32]);
}

#[test]
#[allow(unsafe_code)]
fn a_header_name_that_is_not_utf8_passes() {
    const NAME: &CStr = c"\xff\xfe";
    let gate = Gate::new(1);
    let (headers, producer) = (OwnedHeaders::new(), gate.producer(&[]));
    let list = std::ptr::from_ref(headers.as_borrowed()).cast_mut().cast();
    // SAFETY: a `BorrowedHeaders` is the address of librdkafka's list, which copies both strings.
    unsafe { bindings::rd_kafka_header_add(list, NAME.as_ptr(), -1, c"v".as_ptr().cast(), 1) };
    producer.send(BaseRecord::<(), _>::to(&gate.from).payload("x").headers(headers)).unwrap();
    producer.flush(PATIENCE).unwrap();
    gate.run(&["--filter", "tenant!=a"]).succeeds();

    let consumer: BaseConsumer = gate.kafka.client_config().set("group.id", "t").create().unwrap();
    let mut start = TopicPartitionList::new();
    start.add_partition_offset(&gate.to, 0, Offset::Beginning).unwrap();
    consumer.assign(&start).unwrap();
    let message = consumer.poll(PATIENCE).unwrap().unwrap();
    let (mut list, mut value, mut length) = (std::ptr::null_mut(), std::ptr::null(), 0);
    // SAFETY: the message is live and owns the list, which is read only if there is one.
    let found = unsafe {
        let parsed = bindings::rd_kafka_message_headers(message.ptr(), &mut list);
        assert_eq!(parsed, RD_KAFKA_RESP_ERR_NO_ERROR);
        bindings::rd_kafka_header_get(list, 0, NAME.as_ptr(), &mut value, &mut length)
    };
    assert_eq!((found, length), (RD_KAFKA_RESP_ERR_NO_ERROR, 1));
}

#[test]
fn a_rerun_goes_on_where_it_ended_and_ignores_aborted_records() {
    let gate = Gate::new(1);
    assert_eq!(gate.run(&[]).succeeds().summary()["records"], 0);
    let producer = gate.producer(&[("transactional.id", &gate.from)]);
    producer.init_transactions(PATIENCE).unwrap();
    for (key, commits) in [("a", true), ("aborted", false), ("b", true)] {
        producer.begin_transaction().unwrap();
        gate.fail_with(&producer, &[record(key, &[]), counted("spent", "3")]);
        match commits {
            true => producer.commit_transaction(PATIENCE).unwrap(),
            false => producer.abort_transaction(PATIENCE).unwrap(),
        }
        assert_eq!(gate.run(&[]).succeeds().summary()["skipped"], u64::from(commits));
    }
    assert_eq!(gate.run(&[]).succeeds().summary()["records"], 0);
    assert_eq!(gate.forwarded_keys(), ["a", "b"]);
}

#[test]
fn relays_with_different_filters_each_get_their_records() {
    let gate = Gate::new(1);
    let tagged = |key, tenant: &str, priority: &str| {
        record(key, &[("tenant", Some(tenant.as_bytes())), ("priority", Some(priority.as_bytes()))])
    };
    gate.fail(&[
        tagged("a4", "a", "4"),
        tagged("a10", "a", "10"),
        tagged("b", "b", "9"),
        record("x", &[]),
    ]);
    let outcome = gate.run(&["--filter", "tenant=a", "--filter", "priority>=5"]).succeeds();
    assert_eq!(outcome.summary()["filtered"], 3);
    gate.run(&["--filter", "tenant", "--filter", "tenant!=a"]).succeeds();
    assert_eq!(gate.forwarded_keys(), ["a10", "b"]);
}

#[test]
fn the_delay_grows_with_the_count_and_records_wait_together() {
    let gate = Gate::new(1);
    // One after another these would outlast the test's patience. Their age must not count.
    let old =
        |n: u32| Record { timestamp: Some(1), ..counted(&n.to_string(), &(n / 150).to_string()) };
    gate.fail(&(0..450).map(old).collect::<Vec<_>>());
    let started = Instant::now();
    let relay = gate.spawn(&["--delay", "500ms", "--until-caught-up"]);
    for (records, least) in [(1, 500), (151, 1000), (301, 2000)] {
        gate.kafka.wait_for_records(&gate.to, records);
        assert!(started.elapsed() >= Duration::from_millis(least), "record {records} came early");
    }
    relay.wait().succeeds();
    assert_eq!(gate.forwarded_keys(), (0..450).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_record_too_large_for_the_output_stops_the_relay_and_is_not_lost() {
    let mut gate = Gate::new(1);
    gate.kafka.create_topic(&gate.to, 1, &[("max.message.bytes", "2000")]);
    let noise = std::iter::repeat_with(|| fastrand::u8(..)).take(5000).collect();
    gate.fail(&[Record { value: Some(noise), ..record("big", &[]) }, record("next", &[])]);
    let group = ["--group", &gate.dead.clone()];
    let outcome = gate.run(&group).exits(1).says(&["--compression (now lz4)"]);
    outcome.says(&["key big", "5003 bytes", "max.message.bytes is 2000"]);
    assert!(gate.forwarded_keys().is_empty());
    gate.to += "-roomy";
    gate.run(&group).succeeds();
    assert_eq!(gate.forwarded_keys(), ["big", "next"]);
}

#[test]
fn mistakes_are_refused_with_their_remedy() {
    let gate = Gate::without_topics(Kafka::shared());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "# SASL\r\nsasl.password = hunter2\r\nhunter2\r\n").unwrap();
    for (flags, text) in [
        (["--dead-letter", &gate.from], "circle for ever"),
        (["--dead-letter", &gate.to], "would stop nothing"),
        (["--dead-letter", "a b"], "ASCII letters"),
        (["--threshold", "-1"], "--threshold"),
        (["--filter", "priority>high"], "NAME>=NUMBER"),
        (["--delay", "5"], "with its unit"),
        (["-X", "acks=1"], "`acks` is refused"),
        (["-X", "transaction.timeout.ms=5000"], "--timeout"),
        (["-X", "topic.compression.codec=gzip"], "--compression"),
        (["-X", "sasl.pasword=hunter2"], "`sasl.password`"),
        (["--properties-file", file.path().to_str().unwrap()], ":3: this is not a property"),
    ] {
        gate.run(&flags).exits(2).says(&[text]).hides("hunter2");
    }
    let outcome = gate.run(&["-X", "ssl.ca.location=ca.pem"]).exits(1);
    outcome.says(&[&gate.from, "does not exist"]).warns_of("`ssl.ca.location` is unused");

    let nobody = Proxy::refusing();
    let brokers = format!("127.0.0.1:{}", nobody.port());
    let relay = |to| {
        let flags = ["--brokers", &brokers, "--from", "a", "--to", to, "--connect-for", "0s"];
        Outcome::of(binwake(&["relay"]).args(flags))
    };
    relay("a").exits(2).says(&["--from and --to are both a"]);
    relay("b").exits(1).says(&[&brokers, "--connect-for", "--brokers"]);
}

#[test]
fn kafka_streams_reaches_the_same_verdicts() {
    let mut pipeline = Pipeline::new("CREATE TABLE t (id INT PRIMARY KEY, n INT)");
    pipeline.begin();
    pipeline.sql("INSERT INTO t VALUES (1, 0); UPDATE t SET n = 1; DELETE FROM t");
    pipeline.catch_up();
    let gate = Gate { from: pipeline.topic("t"), ..Gate::without_topics(pipeline.kafka.clone()) };
    let others: Vec<_> = counts_of_every_kind().into_iter().map(|(record, _)| record).collect();
    gate.fail(&others);
    gate.run(&["--threshold", "3", "--dead-letter", &gate.dead]).succeeds();

    let peer = Gate::without_topics(gate.kafka.clone());
    gate.kafka.create_topic(&peer.to, 1, &[]);
    gate.kafka.create_topic(&peer.dead, 1, &[]);
    let state = tempfile::tempdir().unwrap();
    let mut streams = Command::new(project_path("scripts/stack"));
    streams.arg("java").arg(project_path("tests/streams/RetryGate.java"));
    streams.args([gate.kafka.brokers(), &gate.from, &peer.to, &peer.dead, "3"]);
    Outcome::of(streams.arg(state.path()).arg((4 + others.len()).to_string())).succeeds();

    let contents = |topic: &str| -> Vec<Record> {
        let comparable = |mut record: Record| {
            record
                .headers
                .retain(|(name, _)| !name.starts_with("Origin") && name != "DeadLetterReason");
            Record { topic: String::new(), offset: 0, ..record }
        };
        gate.kafka.read(topic).into_iter().map(comparable).collect()
    };
    let again = contents(&peer.to);
    assert_eq!(contents(&gate.to), again);
    assert_eq!(contents(&gate.dead), contents(&peer.dead));
    assert_eq!((again.len(), contents(&peer.dead).len()), (4 + 9, 3));
    assert_eq!(again[3].outline(), r#"tombstone {"id":1}"#);
    assert!(again[..4].iter().all(|record| record.header("RetryCount") == ["1"]));
}

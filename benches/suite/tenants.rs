//! Many pipelines of one database each, in one process and on one binlog.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::measure::{self, status_field};
use crate::report::Target::{AtLeast, AtMost, Below};
use crate::support::{PATIENCE, Pipeline, Session, Worker};
use crate::{Bench, workloads};

const PIPELINES: u64 = 1_000;
const LONGEST_START: Duration = Duration::from_secs(180);
const IDLE_SECONDS: u64 = 15;
const WRITING_SECONDS: u64 = 60;
/// Of 100 narrow rows each.
const TRANSACTIONS_A_SECOND: u32 = 50;
const LOOK: Duration = Duration::from_millis(100);

pub(crate) fn run(bench: &Bench) {
    let count = bench.scaled(PIPELINES).max(2);
    let seconds = |full| Duration::from_secs(bench.scaled(full).clamp(3, full));
    // Opened first, so that the benchmark has a connection whatever binwake takes.
    let mut session = bench.mysql.session();
    for number in 0..count {
        session.sql(&format!(
            "CREATE DATABASE tenant{number}; USE tenant{number};
             CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (0)"
        ));
    }
    session.sql(&format!("USE tenant0; CREATE TABLE busy {}", workloads::NARROW_COLUMNS));
    let pipeline = (bench.pipeline("tenant{{ iteration }}").without("snapshot.mode"))
        .with("pipeline.for_each", Vec::from_iter((0..count).map(|number| number.to_string())))
        .with("kafka.partitions", 1);
    measure::wait_for_quiet();

    println!("| {count} pipelines | |\n|---|--:|");
    let began = Instant::now();
    let worker = Worker::spawn(&mut pipeline.command("run", &[]));
    let process = worker.id();
    let most_threads = most_threads_during(process, || {
        let wait = |what: &str, pause, holds: &dyn Fn() -> bool| {
            while !holds() {
                assert!(began.elapsed() < LONGEST_START, "not all pipelines {what}");
                std::thread::sleep(pause);
            }
            println!("| Seconds until all {what} | {:.1} |", began.elapsed().as_secs_f64());
        };
        wait("are ready", LOOK * 2, &|| worker.get("/readyz").code == 200);
        let has_caught_up = |it: &Value| it["records"] == 1 && it["state"] == "streaming";
        wait("have their snapshots", LOOK * 10, &|| views(&worker).iter().all(has_caught_up));
        idle(bench, process, &mut session, seconds(IDLE_SECONDS));
        beside_one_writer(bench, &worker, &mut session, seconds(WRITING_SECONDS));
        one_row_each(bench, &pipeline, &mut session, count);
    });
    let refused = global(&mut session, "Connection_errors_max_connections");
    let most_connections = global(&mut session, "Max_used_connections") - 1.0;
    let peak = measure::peak_mib(process);
    println!("| Most connections to MySQL | {most_connections} |");
    println!("| Connections that MySQL refused | {refused} |");
    println!("| Most threads | {most_threads} |\n| Peak MiB | {peak:.0} |");
    bench.hold("Many pipelines: connections that MySQL refused", refused, AtMost(0.0));
    bench.hold("Many pipelines: most threads", most_threads, Below(64.0));
    bench.hold("Many pipelines: peak MiB", peak, Below(500.0));
    let began = Instant::now();
    worker.process.terminate().succeeds();
    println!("| Seconds to stop | {:.1} |", began.elapsed().as_secs_f64());
}

fn most_threads_during(process: u32, work: impl FnOnce() + Send) -> f64 {
    std::thread::scope(|scope| {
        let (work, mut most) = (scope.spawn(work), 0.0_f64);
        while !work.is_finished() {
            most = most.max(status_field(process, "Threads"));
            std::thread::sleep(LOOK);
        }
        most
    })
}

fn idle(bench: &Bench, process: u32, session: &mut Session, length: Duration) {
    let cpu = measure::percent_of_a_core(process, length);
    let connections = global(session, "Threads_connected") - 1.0;
    let threads = status_field(process, "Threads");
    let mib = status_field(process, "VmRSS") / 1024.0;
    let files = std::fs::read_dir(format!("/proc/{process}/fd")).unwrap().count();
    println!("| Idle for {length:?}: percent of a core | {cpu:.1} |");
    println!("| Then: connections to MySQL | {connections} |\n| Threads | {threads} |");
    println!("| MiB | {mib:.0} |\n| Open files | {files} |");
    bench.hold("Many pipelines: connections to MySQL when caught up", connections, Below(10.0));
    bench.hold("Many pipelines: threads when caught up", threads, Below(64.0));
    bench.hold("Many pipelines: MiB when caught up", mib, Below(500.0));
}

fn beside_one_writer(bench: &Bench, worker: &Worker, session: &mut Session, length: Duration) {
    let is_the_busy_one = |view: &Value| view["pipeline"].as_str().unwrap().ends_with("|0");
    let idle_commits = || {
        let idle = views(worker).into_iter().filter(|view| !is_the_busy_one(view));
        Vec::from_iter(idle.map(|view| view["commits"].as_f64().unwrap()))
    };
    let (commits, (sent, logged)) = (idle_commits(), sent_and_logged(session));
    let (began, cpu) = (Instant::now(), measure::cpu_seconds(worker.id()));
    let transactions = length.as_secs() as u32 * TRANSACTIONS_A_SECOND;
    for number in 0..transactions {
        let due = Duration::from_secs(1) * number / TRANSACTIONS_A_SECOND;
        std::thread::sleep(due.saturating_sub(began.elapsed()));
        let rows = workloads::narrow_rows(&format!("{number} * 100"), 100);
        session.sql(&format!("INSERT INTO tenant0.busy {rows}"));
    }
    worker.wait_for("0", "every row", |view| view["records"] == 1 + transactions * 100);
    let seconds = began.elapsed().as_secs_f64();
    let cpu = (measure::cpu_seconds(worker.id()) - cpu) / seconds * 100.0;
    let after = sent_and_logged(session);
    let (sent, logged) = (after.0 - sent, after.1 - logged);
    let made = idle_commits().iter().sum::<f64>() - commits.iter().sum::<f64>();
    let each = made / commits.len() as f64 / seconds * 60.0;
    println!("| One database is written to for {length:?}: percent of a core | {cpu:.1} |");
    println!("| Bytes that the binlog grew by | {logged} |\n| Bytes that MySQL sent | {sent} |");
    println!("| Commits a minute of each idle pipeline | {each:.2} |");
    bench.hold("Many pipelines: bytes sent, times the binlog's growth", sent / logged, AtMost(1.2));
    bench.hold("Many pipelines: commits a minute of an idle one", each, AtMost(1.0));
}

fn one_row_each(bench: &Bench, pipeline: &Pipeline, session: &mut Session, count: u64) {
    let consumer = measure::consumer(&bench.kafka);
    let mut partitions = TopicPartitionList::new();
    for number in 0..count {
        let topic = format!("{}.tenant{number}.t", pipeline.prefix);
        partitions.add_partition_offset(&topic, 0, Offset::Offset(0)).unwrap();
    }
    consumer.assign(&partitions).unwrap();
    // Gives how many topics have the row of this id as their next record.
    let receive = |id: u32| {
        let (began, mut topics) = (Instant::now(), BTreeSet::new());
        while (topics.len() as u64) < count && began.elapsed() < PATIENCE {
            let Some(message) = consumer.poll(LOOK).map(Result::unwrap) else { continue };
            assert_eq!(message.key(), Some(format!(r#"{{"id":{id}}}"#).as_bytes()));
            assert!(topics.insert(message.topic().to_owned()), "a row came twice");
        }
        topics.len() as u64
    };
    assert_eq!(receive(0), count, "each topic has its snapshot");
    let began = Instant::now();
    (0..count).for_each(|number| session.sql(&format!("INSERT INTO tenant{number}.t VALUES (1)")));
    let arrived = receive(1) as f64;
    let seconds = began.elapsed().as_secs_f64();
    println!("| One row in each database: seconds until the last has arrived | {seconds:.1} |");
    bench.hold("Many pipelines: topics that got their row", arrived, AtLeast(count as f64));
}

fn views(worker: &Worker) -> Vec<Value> {
    serde_json::from_value(worker.status()["pipelines"].take()).unwrap()
}

/// What the server has sent to others than this session, and the size of its binlog.
fn sent_and_logged(session: &mut Session) -> (f64, f64) {
    let own: f64 = session.rows("SHOW SESSION STATUS LIKE 'Bytes_sent'")[0][1].parse().unwrap();
    let files = session.rows("SHOW BINARY LOGS");
    let logged = files.iter().map(|file| file[1].parse::<f64>().unwrap()).sum();
    (global(session, "Bytes_sent") - own, logged)
}

fn global(session: &mut Session, name: &str) -> f64 {
    session.rows(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))[0][1].parse().unwrap()
}

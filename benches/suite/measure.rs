//! Time, CPU and memory of a process, from `/proc`, and the table that reports them.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::report::Target;
use crate::support::{Kafka, Mysql, PATIENCE, Pipeline, unique, wait_for};

const TICKS_PER_SECOND: f64 = 100.0;
/// For peak memory at ten times the rows. A short run ends before every buffer has filled.
pub(crate) const FLAT: Target = Target::AtMost(1.5);
/// For the peak MiB of one busy pipeline.
pub(crate) const MEMORY: Target = Target::Below(100.0);

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// Until it was ready. No other time includes it.
    pub start_up: f64,
    pub seconds: f64,
    pub cpu: f64,
    pub mysql_cpu: f64,
    /// The part of that which MySQL's busiest thread took.
    pub mysql_thread_cpu: f64,
    pub kafka_cpu: f64,
    /// Of everything on the machine.
    pub machine_cpu: f64,
    pub peak_mib: f64,
    pub records: u64,
}

impl Usage {
    /// Each figure's own median.
    pub(crate) fn median(runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| percentile(runs.iter().map(figure).collect(), 50);
        assert!(
            runs.iter().all(|run| run.records == runs[0].records),
            "the runs delivered different numbers"
        );
        Self {
            start_up: of(|run| run.start_up),
            seconds: of(|run| run.seconds),
            cpu: of(|run| run.cpu),
            mysql_cpu: of(|run| run.mysql_cpu),
            mysql_thread_cpu: of(|run| run.mysql_thread_cpu),
            kafka_cpu: of(|run| run.kafka_cpu),
            machine_cpu: of(|run| run.machine_cpu),
            peak_mib: of(|run| run.peak_mib),
            records: runs[0].records,
        }
    }

    /// In records a second.
    pub(crate) fn rate(&self) -> f64 {
        self.records as f64 / self.seconds
    }

    pub(crate) fn print_head() {
        println!(
            "| | records | rows/s | seconds | CPU seconds | MySQL's | Kafka's | cores busy | peak MiB | start-up seconds |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
        );
    }

    pub(crate) fn print(&self, name: &str, rows: u64) {
        let Self { start_up, seconds, cpu, mysql_cpu, kafka_cpu, peak_mib, records, .. } = *self;
        let or_blank = |figure: f64, places: usize| {
            if figure > 0.0 { format!("{figure:.places$}") } else { String::new() }
        };
        let (rate, peak, start_up) =
            (rows as f64 / seconds, or_blank(peak_mib, 0), or_blank(start_up, 2));
        println!(
            "| {name} | {} | {rate:.0} | {seconds:.2} | {cpu:.2} | {mysql_cpu:.2} | {kafka_cpu:.2} | {:.2} | {peak} | {start_up} |",
            or_blank(records as f64, 0),
            self.machine_cpu / seconds,
        );
    }

    pub(crate) fn print_against(&self, name: &str, other: &Self) {
        let (rate, cpu) = (other.seconds / self.seconds, self.cpu / other.cpu);
        println!("\nAgainst {name}: {rate:.2} times the rows/s, {cpu:.3} times the CPU.");
    }
}

pub(crate) fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent / 100).min(values.len() - 1)]
}

/// Of a process id or of `self`. `field` is 0 for its own time and 2 for that of its ended children.
fn ticks(process: &str, field: usize) -> f64 {
    ticks_if_alive(process, field).unwrap()
}

fn ticks_if_alive(process: &str, field: usize) -> Option<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let times = stat.rsplit_once(") ")?.1.split(' ').skip(11 + field).take(2);
    Some(times.map(|ticks| ticks.parse::<f64>().unwrap()).sum())
}

pub(crate) fn cpu_seconds(process: impl ToString) -> f64 {
    ticks(&process.to_string(), 0) / TICKS_PER_SECOND
}

pub(crate) fn percent_of_a_core(process: u32, over: Duration) -> f64 {
    let before = cpu_seconds(process);
    std::thread::sleep(over);
    (cpu_seconds(process) - before) / over.as_secs_f64() * 100.0
}

pub(crate) struct Thread {
    pub id: String,
    pub name: String,
    pub cpu: f64,
}

/// Those that are alive.
pub(crate) fn threads(process: u32) -> Vec<Thread> {
    let read = |task: std::fs::DirEntry| {
        let id = task.file_name().into_string().ok()?;
        let name = std::fs::read_to_string(task.path().join("comm")).ok()?.trim().to_owned();
        let cpu = ticks_if_alive(&format!("{process}/task/{id}"), 0)? / TICKS_PER_SECOND;
        Some(Thread { id, name, cpu })
    };
    let tasks = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten();
    tasks.flatten().filter_map(read).collect()
}

/// All that the machine's cores have done, without waiting and without what the host took.
pub(crate) fn machine_cpu_seconds() -> f64 {
    const BUSY: [usize; 5] = [1, 2, 3, 6, 7];
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let fields = Vec::from_iter(stat.lines().next().unwrap().split_whitespace());
    BUSY.iter().map(|&field| fields[field].parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

/// A number in the process's status, or 0 if it has ended. Sizes are in KiB.
pub(crate) fn status_field(process: u32, name: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    line.map_or(0.0, |figure| figure.trim().trim_end_matches(" kB").parse().unwrap())
}

pub(crate) fn peak_mib(process: u32) -> f64 {
    status_field(process, "VmHWM") / 1024.0
}

/// The processes of the servers.
#[derive(Clone)]
pub(crate) struct Servers {
    mysql: u32,
    brokers: Vec<u32>,
}

impl Servers {
    pub(crate) fn of(mysql: &Mysql, kafka: &Kafka) -> Self {
        Self { mysql: mysql.pids()[0], brokers: kafka.pids() }
    }

    /// What it returns tells the time that has passed, and what the servers and the machine did.
    pub(crate) fn watch(&self) -> impl FnOnce() -> Usage + use<> {
        let (began, Self { mysql, brokers }) = (Instant::now(), self.clone());
        let cpu = move || {
            [cpu_seconds(mysql), brokers.iter().map(cpu_seconds).sum(), machine_cpu_seconds()]
        };
        let (before, earlier_threads) = (cpu(), threads(mysql));
        move || {
            let (seconds, after) = (began.elapsed().as_secs_f64(), cpu());
            let [mysql_cpu, kafka_cpu, machine_cpu] = [0, 1, 2].map(|it| after[it] - before[it]);
            // MySQL keeps a connection's thread for the next, so a dump's is still there.
            let spent = threads(mysql).into_iter().map(|thread| {
                let earlier = earlier_threads.iter().find(|it| it.id == thread.id);
                thread.cpu - earlier.map_or(0.0, |it| it.cpu)
            });
            let mysql_thread_cpu = spent.fold(0.0, f64::max);
            Usage {
                seconds,
                mysql_cpu,
                mysql_thread_cpu,
                kafka_cpu,
                machine_cpu,
                ..Usage::default()
            }
        }
    }
}

/// What `work` costs this process, in which nothing else may run.
pub(crate) fn in_process(servers: &Servers, work: impl FnOnce() -> u64) -> Usage {
    let (cpu, so_far) = (cpu_seconds("self"), servers.watch());
    let records = work();
    Usage { cpu: cpu_seconds("self") - cpu, records, ..so_far() }
}

pub(crate) fn catch_up(pipeline: &Pipeline) -> Usage {
    run(pipeline, "run", &["--until-caught-up"])
}

pub(crate) fn run(pipeline: &Pipeline, subcommand: &str, flags: &[&str]) -> Usage {
    to_its_end(pipeline, pipeline.command(subcommand, flags), |_| ())
}

/// Runs binwake, which must succeed. Meanwhile `look` gets its process id every 10 ms.
pub(crate) fn to_its_end(
    pipeline: &Pipeline,
    mut command: Command,
    mut look: impl FnMut(u32),
) -> Usage {
    let servers = Servers::of(&pipeline.mysql, &pipeline.kafka);
    let (began, children, since_start) = (Instant::now(), ticks("self", 2), servers.watch());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (stderr, mut stdout) = (child.stderr.take().unwrap(), child.stdout.take().unwrap());
    let process = child.id();
    let log = std::thread::spawn(move || {
        let (mut log, mut when_ready) = (Vec::new(), None);
        for line in BufReader::new(stderr).lines().map(Result::unwrap) {
            if line.contains("ready: ") && when_ready.is_none() {
                // A process that has ended already is charged for its start too.
                let cpu = ticks_if_alive(&process.to_string(), 0).unwrap_or(0.0) / TICKS_PER_SECOND;
                when_ready = Some((began.elapsed().as_secs_f64(), cpu, servers.watch()));
            }
            log.push(line);
        }
        (log, when_ready)
    });
    let mut peak = 0.0_f64;
    let status = loop {
        peak = peak.max(peak_mib(process));
        look(process);
        match child.try_wait().unwrap() {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    let (log, when_ready) = log.join().unwrap();
    let (start_up, start_up_cpu, so_far) = when_ready.unwrap_or((0.0, 0.0, since_start));
    let (usage, mut output) = (so_far(), String::new());
    stdout.read_to_string(&mut output).unwrap();
    assert!(status.success(), "{output}{log:#?}");
    let summary: serde_json::Value = serde_json::from_str(&output).unwrap_or_default();
    let cpu = (ticks("self", 2) - children) / TICKS_PER_SECOND - start_up_cpu;
    let records = summary["records"].as_u64().unwrap_or(0);
    Usage { start_up, cpu, peak_mib: peak, records, ..usage }
}

pub(crate) fn consumer(kafka: &Kafka) -> BaseConsumer {
    (kafka.client_config())
        .set("group.id", unique("follower"))
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false")
        .set("fetch.wait.max.ms", "10")
        .create()
        .unwrap()
}

/// With one request.
pub(crate) fn delete_topics(kafka: &Kafka, prefix: &str) {
    let topics = kafka.topics(prefix);
    let names = Vec::from_iter(topics.iter().map(String::as_str));
    let admin: AdminClient<_> = kafka.client_config().create().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let deleted = runtime.block_on(admin.delete_topics(&names, &AdminOptions::new())).unwrap();
    assert!(deleted.iter().all(Result::is_ok), "{deleted:?}");
}

/// A consumer of what the topic gets from now on.
pub(crate) fn follow(kafka: &Kafka, topic: &str) -> BaseConsumer {
    let consumer = consumer(kafka);
    let mut partitions = TopicPartitionList::new();
    for partition in 0..crate::PARTITIONS {
        let (_, end) =
            wait_for("an offset", || consumer.fetch_watermarks(topic, partition, PATIENCE).ok());
        partitions.add_partition_offset(topic, partition, Offset::Offset(end)).unwrap();
    }
    consumer.assign(&partitions).unwrap();
    consumer
}

/// Counts what is in some topics with one request, so that watching costs next to nothing.
pub(crate) struct Gauge {
    client: BaseConsumer,
    partitions: TopicPartitionList,
}

impl Gauge {
    /// Creates the topics, so that neither side's time includes that.
    pub(crate) fn on_new_topics(kafka: &Kafka, topics: &[String]) -> Self {
        let mut partitions = TopicPartitionList::new();
        for topic in topics {
            kafka.create_topic(topic, crate::PARTITIONS, &[]);
            partitions.add_partition_range(topic, 0, crate::PARTITIONS - 1);
        }
        partitions.set_all_offsets(Offset::End).unwrap();
        Self { client: kafka.client_config().create().unwrap(), partitions }
    }

    /// Transaction markers count too.
    pub(crate) fn read(&self) -> u64 {
        let ends = self
            .client
            .offsets_for_times(self.partitions.clone(), Duration::from_secs(60))
            .unwrap();
        ends.elements().iter().map(|end| end.offset().to_raw().unwrap_or(0).max(0) as u64).sum()
    }

    pub(crate) fn wait_for(&self, count: u64) {
        let (mut last, mut moved) = (0, Instant::now());
        while last < count {
            std::thread::sleep(Duration::from_millis(25));
            let now = self.read();
            if now > last {
                (last, moved) = (now, Instant::now());
            }
            assert!(
                moved.elapsed() < Duration::from_secs(180),
                "stuck at {last} of {count} records"
            );
        }
    }
}

/// How often `wait_for_quiet` looks. Fewer rows leave less to flush.
pub(crate) static LOOKS_FOR_QUIET: AtomicU64 = AtomicU64::new(0);

/// Both servers go on flushing after a write, which whoever is measured next would pay for.
/// Gives up on a machine that is busy with something else.
pub(crate) fn wait_for_quiet() {
    const LOOK: Duration = Duration::from_millis(500);
    for _ in 0..LOOKS_FOR_QUIET.load(Ordering::Relaxed) {
        let before = machine_cpu_seconds();
        std::thread::sleep(LOOK);
        if machine_cpu_seconds() - before < LOOK.as_secs_f64() / 5.0 {
            return;
        }
    }
}

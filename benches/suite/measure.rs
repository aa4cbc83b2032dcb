//! Time, CPU and memory of a process, from `/proc`, and the table that reports them.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::report::Target;
use crate::support::{Kafka, PATIENCE, Pipeline, unique, wait_for};

const TICKS_PER_SECOND: f64 = 100.0;
/// For peak memory at ten times the rows. A short run ends before every buffer has filled.
pub(crate) const FLAT: Target = Target::AtMost(1.5);

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// Until it was ready. No other time includes it.
    pub start_up: f64,
    pub seconds: f64,
    pub cpu: f64,
    /// Of everything else on the machine meanwhile: mostly the broker.
    pub servers_cpu: f64,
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
            servers_cpu: of(|run| run.servers_cpu),
            peak_mib: of(|run| run.peak_mib),
            records: runs[0].records,
        }
    }

    pub(crate) fn print_head() {
        println!(
            "| | records | rows/s | seconds | CPU seconds | servers' CPU seconds | cores busy | peak MiB | start-up seconds |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|"
        );
    }

    pub(crate) fn print(&self, name: &str, rows: u64) {
        let Self { start_up, seconds, cpu, servers_cpu, peak_mib, records } = *self;
        let or_blank = |figure: f64, places: usize| {
            if figure > 0.0 { format!("{figure:.places$}") } else { String::new() }
        };
        let (rate, peak, start_up) =
            (rows as f64 / seconds, or_blank(peak_mib, 0), or_blank(start_up, 2));
        println!(
            "| {name} | {} | {rate:.0} | {seconds:.2} | {cpu:.2} | {servers_cpu:.2} | {:.2} | {peak} | {start_up} |",
            or_blank(records as f64, 0),
            (cpu + servers_cpu) / seconds,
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
    pub name: String,
    pub cpu: f64,
}

/// Those that are alive.
pub(crate) fn threads(process: u32) -> Vec<Thread> {
    let read = |task: std::fs::DirEntry| {
        let id = task.file_name().into_string().ok()?;
        let name = std::fs::read_to_string(task.path().join("comm")).ok()?.trim().to_owned();
        let cpu = ticks_if_alive(&format!("{process}/task/{id}"), 0)? / TICKS_PER_SECOND;
        Some(Thread { name, cpu })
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

pub(crate) fn peak_mib(process: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    line.map_or(0.0, |kib| kib.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0)
}

/// What `work` costs this process, in which nothing else may run.
pub(crate) fn in_process(work: impl FnOnce() -> u64) -> Usage {
    let (began, cpu, machine) = (Instant::now(), cpu_seconds("self"), machine_cpu_seconds());
    let records = work();
    let cpu = cpu_seconds("self") - cpu;
    Usage {
        seconds: began.elapsed().as_secs_f64(),
        cpu,
        servers_cpu: machine_cpu_seconds() - machine - cpu,
        records,
        ..Usage::default()
    }
}

pub(crate) fn catch_up(pipeline: &Pipeline) -> Usage {
    to_its_end(pipeline.command("run", &["--until-caught-up"]))
}

/// Runs binwake, which must succeed.
pub(crate) fn to_its_end(mut command: Command) -> Usage {
    let (began, children, machine) = (Instant::now(), ticks("self", 2), machine_cpu_seconds());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (stderr, mut stdout) = (child.stderr.take().unwrap(), child.stdout.take().unwrap());
    let process = child.id();
    let log = std::thread::spawn(move || {
        let (mut log, mut when_ready) = (Vec::new(), None);
        for line in BufReader::new(stderr).lines().map(Result::unwrap) {
            if line.contains("ready: ") && when_ready.is_none() {
                // A process that has ended already is charged for its start too.
                let cpu = ticks_if_alive(&process.to_string(), 0).unwrap_or(0.0) / TICKS_PER_SECOND;
                when_ready = Some((began.elapsed().as_secs_f64(), cpu, machine_cpu_seconds()));
            }
            log.push(line);
        }
        (log, when_ready)
    });
    let mut peak = 0.0_f64;
    let status = loop {
        peak = peak.max(peak_mib(child.id()));
        match child.try_wait().unwrap() {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    let (total, (log, when_ready)) = (began.elapsed().as_secs_f64(), log.join().unwrap());
    let mut output = String::new();
    stdout.read_to_string(&mut output).unwrap();
    assert!(status.success(), "{output}{log:#?}");
    let (start_up, start_up_cpu, machine) = when_ready.unwrap_or((0.0, 0.0, machine));
    let summary: serde_json::Value = serde_json::from_str(&output).unwrap_or_default();
    let (cpu, records) = (
        (ticks("self", 2) - children) / TICKS_PER_SECOND - start_up_cpu,
        summary["records"].as_u64().unwrap_or(0),
    );
    let servers_cpu = machine_cpu_seconds() - machine - cpu;
    Usage { start_up, seconds: total - start_up, cpu, servers_cpu, peak_mib: peak, records }
}

/// A consumer of what the topic gets from now on.
pub(crate) fn follow(kafka: &Kafka, topic: &str) -> BaseConsumer {
    let consumer: BaseConsumer = (kafka.client_config())
        .set("group.id", unique("follower"))
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false")
        .set("fetch.wait.max.ms", "10")
        .create()
        .unwrap();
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

/// Both servers go on flushing after a write, which whoever is measured next would pay for.
/// Gives up on a machine that is busy with something else.
pub(crate) fn wait_for_quiet() {
    const LOOK: Duration = Duration::from_millis(500);
    for _ in 0..30 {
        let before = machine_cpu_seconds();
        std::thread::sleep(LOOK);
        if machine_cpu_seconds() - before < LOOK.as_secs_f64() / 5.0 {
            return;
        }
    }
}

//! One workload's figures side by side: binwake, the two ceilings, the servers' bound and the peer.

use crate::Bench;
use crate::measure::{self, Usage};
use crate::report::Target::AtLeast;

/// Of the lower ceiling's rate, and of the rate that the servers allow.
const SHARE: f64 = 0.85;

pub(crate) struct Comparison {
    pub ours: Usage,
    pub bare: Option<Usage>,
    pub receiving: Option<Usage>,
    pub theirs: Option<Usage>,
}

impl Comparison {
    /// The others are the runs of the bare producer, of receiving and of the peer, if there are any.
    pub(crate) fn of_medians(ours: &[Usage], others: [Vec<Usage>; 3]) -> Self {
        let [bare, receiving, theirs] =
            others.map(|runs| (!runs.is_empty()).then(|| Usage::median(&runs)));
        Self { ours: Usage::median(ours), bare, receiving, theirs }
    }

    /// `goal` is for rows/s, as a multiple of the peer's.
    pub(crate) fn report(&self, bench: &Bench, name: &'static str, rows: u64, goal: f64) {
        let Self { ours, bare, receiving, theirs } = self;
        Usage::print_head();
        ours.print("binwake", rows);
        bare.inspect(|bare| bare.print("bare producer", rows));
        receiving.inspect(|receiving| receiving.print("receiving only", rows));
        theirs.inspect(|theirs| theirs.print("Debezium", rows));
        let least_seconds = least_seconds(ours);
        let of_the_bound = least_seconds / ours.seconds;
        println!(
            "\nThe servers' CPU time, of which {:.2} s are one thread's of MySQL, allows {:.0} \
             rows/s on these cores. binwake reaches {of_the_bound:.2} of that.",
            ours.mysql_thread_cpu,
            rows as f64 / least_seconds
        );

        let times = |other: &Usage| other.seconds / ours.seconds;
        if let Some(theirs) = theirs {
            ours.print_against("Debezium", theirs);
            bench.hold(&format!("{name}: rows/s, times Debezium's"), times(theirs), AtLeast(goal));
            let most = theirs.seconds / least_seconds;
            println!("The servers allow {most:.2} times its rows/s.");
            if most < goal {
                let what = format!("{name}: the servers allow {most:.1} times; share of that");
                bench.hold(&what, of_the_bound, AtLeast(SHARE));
            }
        }
        bench.hold(&format!("{name}: peak MiB"), ours.peak_mib, measure::MEMORY);
        let Some((bare, receiving)) = bare.zip(*receiving) else { return };
        if let Some(theirs) = theirs {
            bench.report.lock().unwrap().rate(name, times(theirs), theirs.seconds / bare.seconds);
        }
        ours.print_against("the bare producer", &bare);
        let share = times(&bare).max(times(&receiving));
        bench.hold(&format!("{name}: rows/s, times the lower ceiling"), share, AtLeast(SHARE));
    }
}

/// What a run would take if binwake cost nothing. A dump of the binlog is one thread's work.
fn least_seconds(usage: &Usage) -> f64 {
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    ((usage.mysql_cpu + usage.kafka_cpu) / cores).max(usage.mysql_thread_cpu)
}

//! `/metrics`: every metric's name, kind, labels and meaning.

use std::fmt;

use clap::ValueEnum;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use super::staleness::{ShortfallView, StaleTable};
use super::view::{Overview, PipelineState, PipelineView, name_of};
use crate::metrics::{RepairCounts, TableProgress, Volume};
use crate::model::Warning;

pub(super) const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;
/// A crash makes all of a pipeline's tables stale at once, and each would be a series and an alert.
const MOST_TABLES: usize = 100;

/// The values of a metric's labels, and its own.
type Series = Vec<(Vec<String>, f64)>;

#[derive(derive_more::Constructor)]
struct Metric {
    /// Counters end in `_total`; the rest are gauges.
    name: &'static str,
    /// Besides `pipeline`.
    labels: &'static [&'static str],
    help: &'static str,
    read: Sampler,
}

impl Metric {
    fn kind(&self) -> MetricType {
        if self.name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge }
    }

    /// By pipeline, unless it is of the process.
    fn read_in<'a>(&self, all: &'a Overview) -> Vec<(Option<&'a String>, Series)> {
        let applies = |view: &&PipelineView| view.has_run || matches!(self.read, Pipeline(_));
        match self.read {
            Process(read) => vec![(None, read(all))],
            Pipeline(read) | Running(read) => all
                .pipelines
                .iter()
                .filter(applies)
                .map(|it| (Some(&it.pipeline), read(it)))
                .collect(),
        }
    }
}

enum Sampler {
    Process(fn(&Overview) -> Series),
    Pipeline(fn(&PipelineView) -> Series),
    /// Only where the pipeline runs or has ended, so that a standby worker shows no stale figure.
    Running(fn(&PipelineView) -> Series),
}

use Sampler::{Pipeline, Process, Running};

#[rustfmt::skip]
const METRICS: &[Metric] = &[
    Metric::new("binwake_up", &[], "1 while the pipeline streams or takes a snapshot in this process",
        Pipeline(|view| count(view.state.is_up().into()))),
    Metric::new("binwake_pipeline_state", &["state"], "1 for the pipeline's state, 0 for the others",
        Pipeline(states)),
    Metric::new("binwake_records_total", &["topic", "table", "operation"], "Records committed to Kafka",
        Running(|view| traffic(view, |volume| volume.records))),
    Metric::new("binwake_bytes_total", &["topic", "table", "operation"], "Bytes of their keys and values, before compression",
        Running(|view| traffic(view, |volume| volume.bytes))),
    Metric::new("binwake_lag_seconds", &[], "How far Kafka is behind MySQL. 0 on an idle server",
        Running(|view| gauge(view.lag_seconds))),
    Metric::new("binwake_binlog_expires_in_seconds", &[], "Time left before MySQL may purge binlog that the pipeline needs",
        Running(|view| gauge(view.binlog_expires_in_seconds))),
    Metric::new("binwake_commits_total", &[], "Checkpoints committed",
        Running(|view| count(view.commits))),
    Metric::new("binwake_last_commit_timestamp_seconds", &[], "When the last one was. It stands still on an idle server",
        Running(|view| gauge(view.last_commit.map(|time| time.as_millisecond() as f64 / 1000.0)))),
    Metric::new("binwake_queue_records", &[], "Records that wait for Kafka or for their commit",
        Running(|view| count(view.queue.records))),
    Metric::new("binwake_queue_bytes", &[], "Bytes of those records",
        Running(|view| count(view.queue.bytes))),
    Metric::new("binwake_retries_total", &[], "Times that the pipeline went back to its checkpoint",
        Running(|view| count(view.retries))),
    Metric::new("binwake_dead_letters_total", &[], "Changes that were too large, and got a dead letter",
        Running(|view| count(view.dead_letters))),
    Metric::new("binwake_warnings_total", &["kind"], "Warnings, whether logged or not",
        Running(warnings)),
    Metric::new("binwake_snapshot_tables_remaining", &[], "Tables that are being read or wait to be",
        Running(|view| count(view.snapshot.tables_left))),
    Metric::new("binwake_snapshot_tables_paused", &[], "Tables whose snapshots are paused",
        Running(|view| count(view.snapshot.tables_paused))),
    Metric::new("binwake_snapshot_tables_total", &[], "Tables read to their end",
        Running(|view| count(view.snapshot.tables_done))),
    Metric::new("binwake_snapshot_rows_total", &[], "Rows read by snapshots",
        Running(|view| count(view.snapshot.rows))),
    Metric::new("binwake_snapshot_progress_ratio", &["table"], "Rows read of a table under way, over the server's estimate",
        Running(snapshot_progress)),
    Metric::new("binwake_stale_tables", &[], "Tables whose topics wait for a repair to end",
        Running(|view| count(view.staleness.stale.len() as u64))),
    Metric::new("binwake_table_stale_seconds", &["table", "cause"], "How long a table has been stale",
        Running(stale_tables)),
    Metric::new("binwake_repair_shortfall", &["table", "kind"], "1 if the table's last repair could not put all of its topic right",
        Running(shortfalls)),
    Metric::new("binwake_repairs_total", &["cause"], "Repairs that have ended: of a whole table, or of the rows that cascades reached",
        Running(|view| repairs(view, |counts| counts.count))),
    Metric::new("binwake_repair_rows_sent_total", &["cause"], "Rows that those repairs sent",
        Running(|view| repairs(view, |counts| counts.sent))),
    Metric::new("binwake_repair_rows_deleted_total", &["cause"], "Rows that they deleted",
        Running(|view| repairs(view, |counts| counts.deleted))),
    Metric::new("binwake_refused_files", &[], "Files that the last SIGHUP could not apply",
        Process(|all| count(all.refused_files.len() as u64))),
    Metric::new("binwake_build_info", &["version"], "Always 1",
        Process(|all| vec![(vec![all.version.to_owned()], 1.0)])),
];

fn gauge(value: Option<f64>) -> Series {
    value.into_iter().map(|value| (Vec::new(), value)).collect()
}

fn count(value: u64) -> Series {
    gauge(Some(value as f64))
}

fn states(view: &PipelineView) -> Series {
    let one = |&state: &PipelineState| (vec![name_of(state)], f64::from(state == view.state));
    PipelineState::value_variants().iter().map(one).collect()
}

fn traffic(view: &PipelineView, read: fn(&Volume) -> u64) -> Series {
    view.traffic.iter().map(|(labels, volume)| (labels.to_vec(), read(volume) as f64)).collect()
}

/// Kinds that have not occurred are there too: Prometheus sees no increase in a series' first value.
fn warnings(view: &PipelineView) -> Series {
    let one = |kind| (vec![name_of(kind)], view.warnings.get(kind).copied().unwrap_or(0) as f64);
    Warning::value_variants().iter().map(one).collect()
}

fn snapshot_progress(view: &PipelineView) -> Series {
    let one = |(table, progress): (&String, &TableProgress)| {
        (vec![table.clone()], progress.rows as f64 / progress.estimate.max(1) as f64)
    };
    view.snapshot.reading.iter().map(one).collect()
}

fn stale_tables(view: &PipelineView) -> Series {
    let one = |it: &StaleTable| Some((vec![it.table.clone(), it.cause.to_string()], it.seconds?));
    view.staleness.stale.iter().take(MOST_TABLES).filter_map(one).collect()
}

fn shortfalls(view: &PipelineView) -> Series {
    let one = |it: &ShortfallView| (vec![it.table.clone(), it.kind.to_owned()], 1.0);
    view.staleness.shortfalls.iter().take(MOST_TABLES).map(one).collect()
}

fn repairs(view: &PipelineView, read: fn(&RepairCounts) -> u64) -> Series {
    view.repairs.iter().map(|(cause, it)| (vec![cause.to_string()], read(it) as f64)).collect()
}

pub(super) fn render(overview: Overview) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(overview));
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &registry);
    text
}

impl Collector for Overview {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for metric in METRICS {
            // The crate gives a counter its ending.
            let name = metric.name.trim_end_matches("_total");
            let mut family = encoder.encode_descriptor(name, metric.help, None, metric.kind())?;
            for (pipeline, series) in metric.read_in(self) {
                for (values, value) in series {
                    let own = metric.labels.iter().copied().zip(&values);
                    let labels = pipeline.map(|name| ("pipeline", name)).into_iter().chain(own);
                    let labels = Vec::from_iter(labels);
                    let mut sample = family.encode_family(&labels)?;
                    match metric.kind() {
                        MetricType::Counter => ConstCounter::new(value as u64).encode(sample)?,
                        _ if value.fract() == 0.0 => sample.encode_gauge(&(value as i64))?,
                        _ => sample.encode_gauge(&value)?,
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANUAL: &str = include_str!("../../docs/reference/monitoring.md");

    #[test]
    fn the_manual_lists_every_metric_as_it_is() {
        let row = |metric @ Metric { name, labels, help, read }: &Metric| {
            let pipeline = (!matches!(read, Process(_))).then_some(&"pipeline");
            let labels = Vec::from_iter(pipeline.into_iter().chain(*labels).copied()).join(", ");
            format!("| `{name}` | {} | {labels} | {help} |", metric.kind().as_str())
        };
        let listed = Vec::from_iter(MANUAL.lines().filter(|line| line.starts_with("| `binwake_")));
        assert_eq!(listed, Vec::from_iter(METRICS.iter().map(row)));
    }

    #[test]
    fn the_manual_explains_every_state() {
        for state in PipelineState::value_variants() {
            assert!(MANUAL.contains(&format!("| `{}` |", name_of(state))), "{}", name_of(state));
        }
    }

    #[test]
    fn the_alerts_use_only_metrics_that_exist_and_are_in_the_manual() {
        let rules = include_str!("../../deploy/alerts.yml");
        for used in regex::Regex::new(r"binwake_\w+").unwrap().find_iter(rules) {
            assert!(METRICS.iter().any(|metric| metric.name == used.as_str()), "{used:?}");
        }
        for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
            assert!(MANUAL.contains(&format!("| `{alert}` |")), "{alert}");
        }
    }
}

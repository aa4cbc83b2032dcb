//! Threads, queues, connections and the clock. It carries out what the engine decides.
//!
//! A `job` runs attempts, and the `driver` steps the engine through each. Questions go to the
//! `source`, which is MySQL, or to a sink: Kafka, or one in this process. The other files do the
//! same errands for commands that run no pipeline.

mod cascade_index;
mod destination;
mod driver;
mod dry_run;
mod gap_advice;
mod hosts;
mod is_running;
mod job;
mod kafka_calls;
mod kafka_sink;
mod local;
mod lost_state;
mod notes;
mod other_pipelines;
mod printer;
mod readers;
mod schemas;
mod signal_topic;
mod sink_task;
mod source;
mod start_turn;
mod state_editor;
mod tables_to_read;
mod topic_readings;
mod topic_spec;

pub(crate) use destination::{Destination, cluster};
pub(crate) use dry_run::{DryRun, dry_run};
pub(crate) use gap_advice::advise_on_gap;
pub(crate) use hosts::open_source;
pub(crate) use is_running::is_running;
pub(crate) use job::Job;
pub(crate) use kafka_calls::{Caller, call_kafka};
pub(crate) use lost_state::{refuse_earlier_rows, refuse_earlier_run};
pub(crate) use other_pipelines::OtherPipelines;
pub(crate) use printer::run_to_stdout;
pub(crate) use start_turn::{START_TIME, STARTS_AT_ONCE, servers_of};
pub(crate) use state_editor::StateEditor;
pub(crate) use tables_to_read::tables_to_read;
pub(crate) use topic_spec::{has_default_compaction, topic_spec};

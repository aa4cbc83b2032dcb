//! The rules of what a pipeline sends, stores and tries again. No socket, thread, file or clock.
//!
//! [`attempt`] gives an [`Engine`]. Each [`Engine::step`] takes one input and the time, and says
//! what is to be done; `action` lists all of that. [`History`] decides what follows a failed
//! attempt, and the [`Committer`] when batches are committed.
//!
//! `attempt` gets from the stored state to a `stream`. That has the `publisher` turn each
//! transaction into records by the tables' `plans`, and lets `snapshot` add rows between two
//! transactions. Both fill the `batcher`, whose batches go to the sink with their checkpoints.

mod action;
mod adoption;
mod alterations;
mod attempt;
mod batcher;
mod capture;
mod cascades;
mod catching_up;
mod columns;
mod commits;
mod context;
mod ddl_marks;
mod ddl_warnings;
mod dead_letters;
mod dry_run;
mod encode_ahead;
mod encode_job;
mod faults;
mod gaps;
mod idle_position;
mod index;
mod labels;
mod live_definitions;
mod lost_topics;
mod merges;
mod notices;
mod other_databases;
pub(crate) mod pacing;
mod pause;
mod plans;
mod prepared;
mod publisher;
mod publishing;
mod reaches;
pub(crate) mod read;
mod read_ahead;
mod related;
mod retry;
mod schema_changes;
mod settings;
mod snapshot;
mod stand_ins;
mod statements;
mod stream;
mod topic_names;
mod topics;
mod topics_ahead;
mod transforms;
mod writes;

pub(crate) use action::{
    Answer, EngineStep, Input, News, Next, Note, Now, Opened, Order, ReadyTopic, ReadyTopics,
    ServerInfo, SinkQuestion, SourceQuestion, TablesByTopic, TopicReading, Wait, WantedTopic,
};
pub(crate) use attempt::{attempt, require_checkpoint};
pub(crate) use columns::refuse_to_forget;
pub(crate) use commits::{Batch, CommitStep, Committer};
pub(crate) use context::Engine;
pub(crate) use dry_run::dry_run;
pub(crate) use encode_job::Encoded;
pub(crate) use faults::{EXCLUDE, restore_state};
pub(crate) use gaps::{Gap, after_a_jump, skips_nothing};
pub(crate) use lost_topics::refuse_lost_topics;
pub(crate) use pacing::CommitTiming;
pub(crate) use publisher::signal_columns;
pub(crate) use retry::{Delivered, History};
pub(crate) use settings::{Bounds, Ended, POSITION_INTERVAL, RunSettings};

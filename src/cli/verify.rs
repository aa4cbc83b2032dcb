//! `binwake verify`: compares topics with tables, and has them put right if asked.

use std::path::PathBuf;
use std::process::ExitCode;

use super::iteration::IterationFlag;
use super::output::{FOUND_SOMETHING, Formatting};
use crate::config::{self, Pipeline, TableFilter};
use crate::model::Fault;
use crate::runtime::tables_to_read;
use crate::threads::block_on;
use crate::verify::{self, Options};

const WITHOUT_SOLE_WRITER: &str = "leave that flag out. For a pipeline that is its topics' only writer, \
                                   use a copy of the file with only its for_each value";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipeline file
    file: PathBuf,
    /// As database.table, or globs. Default: every captured table
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Have the pipeline put the differences right, now or when it next runs
    #[arg(long)]
    repair: bool,
    /// Take rows of unknown writers and of earlier identities for the pipeline's own
    #[arg(long)]
    sole_writer: bool,
    #[command(flatten)]
    formatting: Formatting,
    /// List at most this many missing, extra and different rows of each table; all are counted
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: usize,
    #[command(flatten)]
    iteration: IterationFlag,
}

pub(super) fn run(args: Args) -> Result<ExitCode, Fault> {
    let all = config::load_file(&args.file)?;
    let pipelines = args.iteration.among(&all)?;
    if args.repair && args.sole_writer {
        pipelines.iter().try_for_each(|it| {
            refuse_shared_topics(it, &all, &args.tables).map_err(|fault| it.advise(fault))
        })?;
        refuse_unmarked_rows(&all)?;
    }
    let (mut failure, mut is_equal) = (None, true);
    for pipeline in pipelines {
        let _span = pipeline.span().entered();
        match run_one(pipeline, &args) {
            Ok(equal) => is_equal &= equal,
            Err(fault) => failure = Some(super::report(&fault)),
        }
    }
    Ok(failure.unwrap_or(if is_equal { ExitCode::SUCCESS } else { FOUND_SOMETHING.into() }))
}

/// `--sole-writer` would take another pipeline's rows for extra ones of this, and delete them.
fn refuse_shared_topics(one: &Pipeline, all: &[Pipeline], tables: &[String]) -> Result<(), Fault> {
    let prefix = &one.kafka.topic_prefix;
    let has_prefix =
        |it: &&Pipeline| it.identity != one.identity && it.kafka.topic_prefix == *prefix;
    let others = Vec::from_iter(all.iter().filter(has_prefix));
    if others.is_empty() {
        return Ok(());
    }
    let patterns = match tables {
        [] => vec![one.capture.filter.clone()],
        // One that is no pattern is refused by the verification.
        _ => tables.iter().filter_map(|text| TableFilter::of(text).ok()).collect(),
    };
    let names = block_on(tables_to_read(one, &patterns, None))??.concat();
    let may_share = |other: &&Pipeline| {
        other.may_route()
            || one.may_route()
            || names.iter().any(|name| other.capture.filter.matches(name, true))
    };
    let Some(other) = others.into_iter().find(may_share) else { return Ok(()) };
    Err(Fault::refused(
        format!(
            "cannot repair with --sole-writer: pipelines {} and {} both have [kafka] topic_prefix = \
             \"{prefix}\", and in a topic that they share, a repair of one would delete the other's rows",
            one.identity, other.identity
        ),
        WITHOUT_SOLE_WRITER,
    ))
}

/// The same can come of routing, where a flattened record does not say whose it is.
fn refuse_unmarked_rows(all: &[Pipeline]) -> Result<(), Fault> {
    let is_unmarked = |it: &&Pipeline| {
        let rules = &it.routing.rules;
        (it.flatten.is_some() || !it.transforms.is_empty())
            && it.may_route()
            && rules.iter().all(|rule| rule.key_field.is_none())
    };
    if all.iter().filter(is_unmarked).count() < 2 {
        return Ok(());
    }
    Err(Fault::refused(
        "cannot repair with --sole-writer: [routing] may send the flattened records of several \
         pipelines to one topic, where a repair of one would delete the others' rows",
        WITHOUT_SOLE_WRITER,
    ))
}

/// Says whether topics and tables were equal.
fn run_one(pipeline: &Pipeline, args: &Args) -> Result<bool, Fault> {
    let options = Options {
        tables: &args.tables,
        limit: args.limit,
        repairs: args.repair,
        is_sole_writer: args.sole_writer,
    };
    let (report, repaired) = verify::verify(pipeline, &options)?;
    args.formatting.print(&report, &report)?;
    repaired.map(|()| report.equal)
}

//! What a check found, as text and as JSON.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

use crate::config::Pipeline;
use crate::model::{Fault, counted, printable, printable_lines};
use crate::mysql::Findings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    /// Advice, or something that could not be tested.
    Note,
    /// The pipeline runs, but may leave a topic wrong or stop later.
    Warning,
    /// The pipeline would stop.
    Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
struct Finding {
    level: Level,
    message: String,
    fix: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pipeline: String,
    pub(super) problems: usize,
    warnings: usize,
    /// The worst first.
    findings: Vec<Finding>,
    passed: Vec<String>,
    /// What a command needs to find the pipeline.
    #[serde(skip)]
    arguments: String,
}

impl Report {
    pub(super) fn new(pipeline: &Pipeline) -> Self {
        let (problems, warnings, findings, passed) = Default::default();
        let (arguments, pipeline) = (pipeline.arguments(), pipeline.identity.to_string());
        Self { pipeline, problems, warnings, findings, passed, arguments }
    }

    pub(crate) fn worst(&self) -> Option<Level> {
        self.findings.first().map(|finding| finding.level)
    }

    pub(super) fn into_first_problem(self) -> Option<Fault> {
        let first = self.findings.into_iter().next().filter(|it| it.level == Level::Problem)?;
        Some(Fault::refused(first.message, first.fix))
    }

    pub(super) fn pass(&mut self, what: String) {
        self.passed.push(what);
    }

    pub(super) fn add(&mut self, level: Level, fault: Fault) {
        let finding =
            Finding { level, message: fault.what, fix: fault.fix.naming(&self.arguments) };
        if self.findings.contains(&finding) {
            return;
        }
        self.problems += usize::from(level == Level::Problem);
        self.warnings += usize::from(level == Level::Warning);
        let place = self.findings.partition_point(|other| other.level >= level);
        self.findings.insert(place, finding);
    }

    /// `refusal` is the level of what a start would refuse.
    pub(super) fn add_all(&mut self, findings: Findings, refusal: Level) {
        let Findings { refusals, warnings, unchecked, .. } = findings;
        for (level, faults) in
            [(refusal, refusals), (Level::Warning, warnings), (Level::Note, unchecked)]
        {
            faults.into_iter().for_each(|fault| self.add(level, fault));
        }
    }

    /// Notes a failure as a problem.
    pub(super) fn take<T>(&mut self, outcome: Result<T, Fault>) -> Option<T> {
        outcome.map_err(|fault| self.add(Level::Problem, fault)).ok()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.level {
            Level::Note => "note",
            Level::Warning => "WARNING",
            Level::Problem => "PROBLEM",
        };
        let text = printable_lines(&format!("{}\n  fix: {}", self.message, self.fix));
        write!(f, "  {label:8} {}", text.replace('\n', "\n         "))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "pipeline {}", printable(&self.pipeline))?;
        self.passed.iter().try_for_each(|what| writeln!(f, "  ok       {}", printable(what)))?;
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        f.write_str(&totals(self.problems, self.warnings))
    }
}

fn totals(problems: usize, warnings: usize) -> String {
    format!("{}, {}", counted(problems, "problem"), counted(warnings, "warning"))
}

/// The reports of several pipelines together.
#[derive(Default, derive_more::Display)]
#[display("{}: {}", counted(pipelines, "pipeline"), totals(*problems, *warnings))]
pub(crate) struct Summary {
    pipelines: usize,
    problems: usize,
    warnings: usize,
    /// Each finding, with the first pipeline that had it.
    told: HashMap<Finding, String>,
}

impl Summary {
    /// Gives the report in brief: without what passed, its notes, and what was told of another.
    pub(crate) fn add(&mut self, report: &Report) -> String {
        self.pipelines += 1;
        self.problems += report.problems;
        self.warnings += report.warnings;
        let name = printable(&report.pipeline);
        let (mut lines, mut like) = (String::new(), Vec::new());
        for finding in report.findings.iter().filter(|finding| finding.level > Level::Note) {
            match self.told.entry(finding.clone()).or_insert_with(|| name.clone()) {
                first if *first == name => lines += &format!("\n{finding}"),
                first if !like.contains(first) => like.push(first.clone()),
                _ => {}
            }
        }
        let like =
            if like.is_empty() { String::new() } else { format!("; see {}", like.join(", ")) };
        format!("pipeline {name}: {}{like}{lines}", totals(report.problems, report.warnings))
    }
}

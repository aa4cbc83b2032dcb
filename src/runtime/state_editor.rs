//! Changes a stopped pipeline's stored state on an operator's word. Every call blocks.
//!
//! An edit takes the pipeline over as a new copy would. So even if one runs unseen, it is fenced
//! and stops instead of writing over the edit.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::destination::Destination;
use super::hosts::{Host, open_source};
use super::is_running::is_still_running;
use super::lost_state::refuse_earlier_run;
use crate::config::{Pipeline, SnapshotMode};
use crate::engine::{self, Gap};
use crate::kafka::state::{StateWriter, this_process};
use crate::metrics::Metrics;
use crate::model::{
    Checkpoint, Fault, Position, Purpose, RepairCause, Request, Start, Symptom, TableName,
};
use crate::mysql::{Inspector, continue_from};
use crate::schema::Entry;
use crate::state::{Definition, Definitions, Export, State, Subject};
use crate::threads::block_on;

pub(crate) struct StateEditor<'a> {
    config: &'a Pipeline,
    destination: Destination,
    writer: StateWriter,
    state: State,
    /// The pipeline has run, and its state is gone.
    is_lost: bool,
}

impl<'a> StateEditor<'a> {
    /// Refuses while the pipeline runs.
    pub(crate) fn begin(config: &'a Pipeline) -> Result<Self, Fault> {
        let destination = Destination::reach(config.clone())?;
        // MySQL may be unable to tell, and the state may need help for that very reason.
        let sign = match block_on(is_still_running(config))? {
            Some(is_listed) => is_listed.then_some("MySQL lists it as a reader"),
            None => destination.ping()?.then_some("it answers through its state topic"),
        };
        if let Some(sign) = sign {
            let what = format!("pipeline {} is running: {sign}", config.identity);
            return Err(Fault::refused(what, "stop it first"));
        }
        let is_lost = match refuse_earlier_run(&destination) {
            Err(fault) if !fault.is(Symptom::LostState) => return Err(fault),
            outcome => outcome.is_err(),
        };
        let (writer, state) =
            destination.fence(true, usize::MAX, Arc::default(), CancellationToken::new())?;
        // Whoever edits the state has read why it stopped, and that may no longer hold.
        if state.stop.is_some() {
            destination.store_stop(None)?;
        }
        Ok(Self { config, destination, writer, state, is_lost })
    }

    pub(crate) fn reset(self) -> Result<(), Fault> {
        engine::refuse_to_forget(self.config, &self.state)?;
        self.writer.clear()
    }

    /// Moves the checkpoint to `start`, or the end of the log, with the definitions in force there.
    /// Also says whether that may have skipped changes.
    pub(crate) fn move_to(mut self, start: Option<&Start>) -> Result<(Position, bool), Fault> {
        let (catalog, position, skips) = block_on(async {
            let mut mysql = open_source(self.config, &Metrics::default(), None).await?.inspector;
            let filter = &self.config.capture.filter;
            let (catalog, position) = match start {
                Some(start) => mysql.catalog_at(filter, start).await?,
                None => mysql.first_catalog(filter).await?,
            };
            let skips = self.may_skip(&mut mysql, &position).await?.unwrap_or(self.is_lost);
            Ok::<_, Fault>((catalog, position, skips))
        })??;
        let definitions = engine::after_a_jump(self.config, &self.state, catalog);
        let mut checkpoint =
            self.state.checkpoint.take().unwrap_or_else(|| Checkpoint::at(position.clone()));
        checkpoint.jump_to(position.clone());
        self.ask_for_repair_if(skips)?;
        self.commit(checkpoint, definitions).map(|()| (position, skips))
    }

    /// Whether changes may lie between the stored checkpoint, if there is one, and `to`.
    async fn may_skip(&self, mysql: &mut Inspector, to: &Position) -> Result<Option<bool>, Fault> {
        let Some(stored) = &self.state.checkpoint else { return Ok(None) };
        let server = mysql.server.clone();
        let continued = continue_from(&server, mysql.connection().await?, &stored.position).await;
        Ok(Some(!continued.is_ok_and(|(from, _)| engine::skips_nothing(&from, to))))
    }

    /// To be called before the commit, so that no crash leaves the move without its repair.
    fn ask_for_repair_if(&self, skips: bool) -> Result<(), Fault> {
        match skips && self.config.repair.enabled {
            true => self.destination.post(&[Request::repair_all(RepairCause::Position)]),
            false => Ok(()),
        }
    }

    /// Puts the export in place of all that is stored, if the pipeline can go on from it.
    pub(crate) fn restore(mut self, export: Export) -> Result<(), Fault> {
        let Export { checkpoint, definitions, producers, requests, .. } =
            export.for_cluster(self.destination.cluster_id()?.as_deref());
        let skips = block_on(async {
            let (metrics, position) = (Metrics::default(), Some(&checkpoint.position));
            match open_source(self.config, &metrics, position).await {
                Ok(Host { mut inspector, position: Some(to) }) => {
                    Ok(self.may_skip(&mut inspector, &to).await? == Some(true))
                }
                Ok(_) => Ok(false),
                // The start meets that gap too.
                Err(stop) => Gap::of(self.config, stop).map(|_| false),
            }
        })??;
        self.ask_for_repair_if(skips)?;
        self.writer.ledger.producers.join(producers);
        let waiting = self.state.requests.into_keys().map(Subject::Request);
        let stored = self.state.definitions.into_keys().chain(waiting);
        let dropped = stored.map(|subject| (subject, Definition::Dropped));
        self.writer.commit(
            checkpoint,
            dropped.chain(definitions).collect(),
            Some(&this_process()),
        )?;
        self.destination.post(&requests)
    }

    /// Makes the pipeline take the table's live definition at its next row, if no DDL follows.
    pub(crate) fn forget_table(mut self, table: &str) -> Result<TableName, Fault> {
        let mut names = self.state.definitions.keys().filter_map(|subject| match subject {
            Subject::Table(name) if name.to_string() == table || name.pattern() == table => {
                Some(name.clone())
            }
            _ => None,
        });
        let (Some(name), Some(checkpoint)) = (names.next(), self.state.checkpoint.take()) else {
            let what =
                format!("the state of pipeline {} has no table {table}", self.config.identity);
            return Err(Fault::invalid(
                what,
                "write it as database.table, spelled as the error spelled it",
            ));
        };
        // Without the definition, nothing shows whether the rows so far were read by a wrong one.
        if self.config.repair.enabled
            && self.config.snapshot.mode != SnapshotMode::Never
            && self.state.definitions.contains_key(&Subject::Snapshot(name.clone()))
        {
            let request = Request::new(name.clone(), Purpose::Repair);
            self.destination
                .post(&[Request { cause: Some(RepairCause::Definition), ..request }])?;
        }
        let unknown = Entry::Unknown { reason: "it was forgotten on request".into() };
        self.commit(checkpoint, [(Subject::Table(name.clone()), Definition::Table(unknown))].into())
            .map(|()| name)
    }

    fn commit(mut self, checkpoint: Checkpoint, definitions: Definitions) -> Result<(), Fault> {
        self.writer.commit(checkpoint, definitions, Some(&this_process()))
    }
}

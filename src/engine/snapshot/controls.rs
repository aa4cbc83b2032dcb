//! Carries out signals, and the commands that stop, pause and resume.
//!
//! Each only changes the agenda, which is stored in the commit that passes the signal's transaction,
//! moves the signal topic's offset or deletes the request. So each is carried out exactly once.

use super::signal::{Collections, Execution, Signal, SignalAction};
use super::tasks::Snapshots;
use crate::engine::action::{Note, Order, SinkQuestion};
use crate::engine::plans::Plans;
use crate::model::{Control, Fault, Purpose, Scan, TableName, Warning, counted, fix, printable};

/// A table's waiting scans are stored again with each of its chunks.
const MOST_SCANS: usize = 1000;
const MOST_CONDITION_BYTES: usize = 512 << 10;

impl Snapshots<'_> {
    pub(super) fn control(&mut self, control: Control) {
        let is_named = |tables: &[TableName], dialect: crate::schema::Dialect| {
            let tables = Vec::from_iter(tables.iter().map(|name| dialect.fold(name.clone())));
            move |name: &TableName| tables.is_empty() || tables.contains(name)
        };
        let now = self.cx.wall_time().as_millis() as u64;
        match control {
            Control::Pause => {
                self.agenda.edit_controls(|it| _ = it.paused_since.get_or_insert(now));
            }
            Control::Resume => self.agenda.edit_controls(|it| it.paused_since = None),
            Control::StopSnapshots(tables) => self.stop(is_named(&tables, self.dialect)),
            Control::PauseSnapshots(tables) => self.pause(is_named(&tables, self.dialect), true),
            Control::ResumeSnapshots(tables) => self.pause(is_named(&tables, self.dialect), false),
        }
    }

    /// With `waits`, it takes all that the topic has now. Else only those that were fetched.
    pub(in crate::engine) async fn read_signal_topic(
        &mut self,
        waits: bool,
        plans: &Plans<'_>,
    ) -> Result<(), Fault> {
        let cx = self.cx;
        let Some(topic) = cx.config().signal_topic.clone().filter(|_| cx.settings.has_topics)
        else {
            // Signals that come meanwhile are not meant for a later start that names it again.
            self.agenda.edit_controls(|controls| controls.signals = None);
            return Ok(());
        };
        let from = self.agenda.controls().signals.clone().filter(|it| it.topic == topic);
        let asked = |reply| SinkQuestion::Signals { topic: topic.clone(), from, waits, reply };
        match cx.sink(asked).await.map_err(|it| it.within(format!("signal topic {topic}"))) {
            Ok(None) => {}
            Ok(Some((offsets, values))) => {
                for value in values {
                    self.take_signal(Signal::of_record(&value, self.dialect.ignores_case()), plans);
                }
                self.agenda.edit_controls(|controls| controls.signals = Some(offsets));
            }
            Err(fault) if waits => return Err(fault),
            // The signals wait in their topic, and the changes need not wait with them.
            Err(fault) => cx.warn(Warning::Signal, topic, 1, fault),
        }
        Ok(())
    }

    pub(in crate::engine) fn take_signal(&mut self, signal: Signal, plans: &Plans<'_>) {
        let Signal { id, action } = signal;
        let name = match id.as_str() {
            "" => "a signal".to_owned(),
            id => format!("signal {}", printable(id)),
        };
        match action {
            Ok(SignalAction::Execute(execution)) => self.execute(&name, &execution, plans),
            Ok(SignalAction::Stop(patterns)) => {
                self.stop(|table| patterns.is_empty() || is_among(&patterns, table));
            }
            Ok(SignalAction::Pause) => self.pause(|_| true, true),
            Ok(SignalAction::Resume) => self.pause(|_| true, false),
            Ok(SignalAction::Log(message)) => tracing::info!("{name}: {}", printable(&message)),
            Ok(SignalAction::Nothing) => {}
            Err(why) => self.refuse_signal(format!("{name} is ignored: {why}")),
        }
    }

    /// Tells of what an earlier run has left paused, and of settings that name no table.
    pub(in crate::engine) fn tell_of_settings(&self, plans: &Plans<'_>) {
        let (cx, paused) = (self.cx, self.agenda.paused());
        cx.note(Note::Paused(self.agenda.controls().paused_since.is_some()));
        cx.note(Note::TablesPaused(paused.len()));
        if let Some(first) = paused.first() {
            let what = format!(
                "snapshots are paused: {}, such as {first}",
                counted(paused.len(), "table")
            );
            let fault = Fault::refused(what, fix!("run `binwake snapshot " FILE " --resume`"));
            cx.warn_once(Warning::Snapshot, "paused", fault);
        }
        let names = plans.catalog.tables().map(|(name, _)| name);
        let captured = Vec::from_iter(names.filter(|name| self.agenda.knows(name)));
        let (config, ignores_case) = (cx.config(), self.dialect.ignores_case());
        let idle = config.snapshot.scope.idle_patterns(&captured, ignores_case).into_iter();
        for fault in idle.chain(config.capture.filter.missing_signal_table(&captured, ignores_case))
        {
            cx.warn_once(Warning::NoTables, fault.what.clone(), fault);
        }
    }

    /// A reader may hold a lock or a read view, so none may stay through a pause of the pipeline.
    pub(in crate::engine) fn give_up_tasks(&mut self) {
        self.tasks.drain(..).for_each(|task| self.cx.order(Order::Discard(task.id)));
        if std::mem::take(&mut self.has_readers) {
            self.cx.order(Order::StopReaders);
        }
    }

    fn execute(&mut self, signal: &str, execution: &Execution, plans: &Plans<'_>) {
        let captured = self.agenda.tables().map(|(name, _)| name);
        let captured = captured.filter(|name| self.agenda.knows(name));
        let named = Vec::from_iter(captured.filter(|it| is_among(&execution.tables, it)).cloned());
        for idle in execution.tables.iter().filter(|it| !named.iter().any(|name| it.has(name))) {
            self.refuse_signal(format!("{signal}: {:?} matches no captured table", idle.text));
        }
        // As in Debezium, a pause holds for what is asked for during it.
        let mut paused = self.agenda.paused().iter().filter_map(|name| self.agenda.scan(name));
        let is_paused = paused.any(|scan| scan.purpose != Purpose::First);
        for table in named {
            match self.scan_for(&table, execution, plans) {
                Ok(scan) => {
                    tracing::info!("snapshot: {signal} asks to read {table} again");
                    self.give_up_audit(&table);
                    self.agenda.add(table, Scan { is_paused, ..scan });
                }
                Err(why) => self.refuse_signal(format!("{signal} is ignored for {table}: {why}")),
            }
        }
    }

    fn scan_for(
        &self,
        table: &TableName,
        execution: &Execution,
        plans: &Plans<'_>,
    ) -> Result<Scan, String> {
        let has_no_key = plans.known(table).is_some_and(|known| known.key().is_none());
        if has_no_key && !execution.is_blocking && !execution.has_surrogate_key {
            return Err("it has no key, so consumers would count its rows twice".into());
        }
        let asked = execution.condition(table).map_err(|why| format!("of its filter, {why}"))?;
        let waiting = self.agenda.progress(table).map_or(&[][..], |progress| &progress.scans);
        let bytes: usize =
            waiting.iter().filter_map(|it| it.purpose.condition()).map(str::len).sum();
        if waiting.len() >= MOST_SCANS || bytes >= MOST_CONDITION_BYTES {
            return Err("too many snapshots of it are waiting".into());
        }
        let own = self.cx.config().snapshot.scope.where_of(table, self.dialect.ignores_case());
        let has_signalled_condition = asked.is_some();
        let condition = asked.or(own.filter(|_| execution.is_blocking).map(str::to_owned));
        Ok(Scan { has_signalled_condition, ..Scan::new(Purpose::Again { condition }) })
    }

    /// Only what was asked for: without its first snapshot or its repair, a topic would lack rows.
    fn stop(&mut self, is_named: impl Fn(&TableName) -> bool) {
        let is_asked_for = |scan: &Scan| matches!(scan.purpose, Purpose::Again { .. });
        for table in self.tables_with(is_named, is_asked_for) {
            tracing::info!("snapshot: stopped reading {table} again");
            if self.agenda.scan(&table).is_some_and(is_asked_for) {
                self.cx.note(Note::TableDone(table.clone()));
                self.restart(&table);
                self.setbacks.remove(&table);
            }
            self.agenda.edit_progress(&table, |progress| {
                progress.scans.retain(|scan| !is_asked_for(scan) || scan.stale.is_some());
                for scan in progress.scans.iter_mut().filter(|scan| is_asked_for(scan)) {
                    (scan.purpose, scan.is_paused) = (Purpose::Repair, false);
                }
            });
        }
    }

    fn pause(&mut self, is_named: impl Fn(&TableName) -> bool, is_paused: bool) {
        let changes = |scan: &Scan| scan.purpose.is_snapshot() && scan.is_paused != is_paused;
        let tables = self.tables_with(is_named, changes);
        let done = if is_paused { "paused" } else { "resumed" };
        tracing::info!("snapshot: {done} {}", counted(tables.len(), "table"));
        for table in tables {
            self.agenda.edit_progress(&table, |progress| {
                let scans = progress.scans.iter_mut().filter(|scan| changes(scan));
                scans.for_each(|scan| scan.is_paused = is_paused);
            });
            if self.agenda.paused().contains(&table) {
                self.start_afresh(&table);
            }
        }
    }

    fn tables_with(
        &self,
        is_named: impl Fn(&TableName) -> bool,
        is_meant: impl Fn(&Scan) -> bool,
    ) -> Vec<TableName> {
        let tables = self.agenda.tables().filter(|(_, it)| it.scans.iter().any(&is_meant));
        tables.map(|(name, _)| name).filter(|name| is_named(name)).cloned().collect()
    }

    fn refuse_signal(&self, what: String) {
        let fix = "correct the signal, and send it again. docs/reference/signals.md says what it may hold";
        self.cx.warn(Warning::Signal, &what, 1, Fault::refused(what.clone(), fix));
    }
}

fn is_among(patterns: &[Collections], table: &TableName) -> bool {
    patterns.iter().any(|pattern| pattern.has(table))
}

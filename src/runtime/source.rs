//! Answers the engine's questions to MySQL.

use std::sync::Arc;
use std::time::Duration;

use super::hosts::{Host, open_source_past};
use super::readers::Readers;
use crate::binlog::{Cursor, HeldEvent};
use crate::config::Pipeline;
use crate::engine::{Answer, ServerInfo, SourceQuestion};
use crate::metrics::Metrics;
use crate::model::{Fault, Place, Position, Symptom};
use crate::mysql::{Feed, Inspector, Peer, Reading, Scanner, Shares, SpoolSettings, allowance};

const RETENTION_PATIENCE: Duration = Duration::from_secs(2);

/// The connections of one attempt.
pub(super) struct MysqlSource<'a> {
    config: &'a Pipeline,
    pub metrics: &'a Arc<Metrics>,
    /// Absent for a side reader, which shares nothing.
    peer: Option<Peer>,
    /// The last that the engine has asked for.
    end_of_log: Option<Place>,
    pub inspector: Option<Inspector>,
    pub log: Option<Feed>,
    pub readers: Option<Readers>,
}

impl<'a> MysqlSource<'a> {
    pub(super) fn new(config: &'a Pipeline, metrics: &'a Arc<Metrics>, reading: Reading) -> Self {
        let peer = matches!(reading, Reading::AsReplica(_)).then(|| Peer::of(config));
        Self { config, metrics, peer, end_of_log: None, inspector: None, log: None, readers: None }
    }

    pub(super) fn inspector(&mut self) -> &mut Inspector {
        self.inspector.as_mut().expect("the engine has a server opened first")
    }

    pub(super) fn readers(&mut self) -> &mut Readers {
        let readers = self.readers.take().unwrap_or_else(|| {
            let (spool, metrics) = (SpoolSettings::of(self.config), Arc::clone(self.metrics));
            let Inspector { server, borrower, .. } = self.inspector();
            // A pipeline that is alone takes what its account has, unless others have divided that.
            let is_shared = borrower.as_ref().is_some_and(|it| it.has_company());
            let share = is_shared.then(|| Shares::of(server.account_limit).readers);
            Readers::new((server.clone(), share), spool, metrics)
        });
        self.readers.insert(readers)
    }

    pub(super) async fn answer(&mut self, question: SourceQuestion) -> Answer {
        let answer = self.ask(question).await;
        if let Some(inspector) = &mut self.inspector {
            inspector.end_question().await;
        }
        answer
    }

    async fn ask(&mut self, question: SourceQuestion) -> Answer {
        use SourceQuestion::*;
        let (config, filter) = (self.config, &self.config.capture.filter);
        let question = match question {
            Open(stored, reply) => return reply.with(self.open(stored, None).await),
            OpenPast(stored, gap, reply) => return reply.with(self.open(Some(stored), gap).await),
            other => other,
        };
        let mysql = self.inspector();
        match question {
            Open(..) | OpenPast(..) => unreachable!("it was answered above"),
            PassCrash(before, reply) => reply.with(self.pass_crash(&before).await),
            ConnectAtOnce(reply) => reply.with(mysql.connection_at_once().await.map(drop)),
            LiveTables(names, time, reply) => reply.with(mysql.try_tables(&names, time).await),
            ChangedFrom(names, place, reply) => reply.with(mysql.changed_from(names, &place).await),
            Catalog(Some(start), reply) => reply.with(mysql.catalog_at(filter, &start).await),
            Catalog(None, reply) => reply.with(mysql.first_catalog(filter).await),
            WidenCatalog(mut catalog, place, reply) => reply
                .with(mysql.widen_catalog(&mut catalog, filter, &place).await.map(|()| catalog)),
            CorrectCatalog(mut catalog, place, reply) => reply
                .with(mysql.correct_catalog(&mut catalog, &place).await.map(|it| (catalog, it))),
            EndOfLog(reply) => reply.with(self.end_of_log().await),
            OpenLog(from, patience, reply) => reply.with(self.open_log(from, patience).await),
            Charsets(names, reply) => {
                let learnt =
                    mysql.learn_charsets(mysql.charsets.missing_of(names.into_iter())).await;
                reply.with(learnt.map(|()| mysql.charsets.clone()))
            }
            DeclaredTypes(name, reply) => reply.with(mysql.declared_types(&name).await),
            Weights(collation, reply) => reply.with(mysql.weights(&collation).await),
            Statement(transaction, packed, reply) => {
                let event =
                    HeldEvent::take(&mut packed.as_slice()).expect("the engine packs it whole");
                reply.with(mysql.understand(&transaction, &event).await)
            }
            LiveTable(name, reply) => reply.with(mysql.read_table(&name, false).await),
            TableAt(name, place, reply) => reply.with(mysql.adopt(&name, &place).await),
            CorrectTable(table, place, reply) => {
                reply.with(mysql.corrected_after(&table, &place).await)
            }
            MissingAfter(names, place, reply) => {
                reply.with(mysql.missing_after(names, &place).await)
            }
            ChangesAfter(name, place, reply) => {
                reply.with(mysql.changes_after(&name, &place).await)
            }
            LacksTriggers(name, place, reply) => {
                let answers = self.log.as_ref().and_then(Feed::answers).unwrap_or_default();
                let ask = Box::pin(self.inspector().lacks_triggers(&name, &place));
                reply.with(answers.lacks_triggers.get_or_ask((&name, &place), ask).await)
            }
            Reach(names, place, reply) => {
                let answers = self.log.as_ref().and_then(Feed::answers).unwrap_or_default();
                let ask = Box::pin(self.inspector().reach(&names, &place));
                reply.with(answers.reach.get_or_ask((&names, &place), ask).await)
            }
            Allowance(reply) => reply.with(Ok(allowance())),
            WithRows(names, reply) => reply.with(mysql.with_rows(names).await),
            WrittenFrom(place, reply) => reply.with(mysql.written_from(&place).await),
            Exists(name, reply) => reply.with(mysql.exists(&name).await),
            SearchLabels(mut table, reply) => {
                reply.with(mysql.search_rows_for_labels(&mut table).await.map(|it| (table, it)))
            }
            VisibleEnd(reply) => reply.with(visible_end(mysql, config).await),
            Grants(true, reply) => reply.with(mysql.grants(filter).await),
            Grants(false, reply) => match mysql.connection_at_once().await {
                Ok(_) => reply.with(mysql.grants(filter).await),
                Err(fault) => reply.with(Err(fault)),
            },
            SeesDatabase(database, reply) => reply.with(mysql.sees_all_of(&database).await),
            WasCreatedBefore(name, second, reply) => {
                reply.with(mysql.was_created_before(&name, second).await)
            }
            Prepared(xid, hint, before, reply) => {
                // A table that is not captured may have a cascade to one that is.
                let interest = &mut |_: &[u8], _: &[u8]| Some(true);
                reply.with(mysql.find_prepared(&xid, hint.as_ref(), &before, interest).await)
            }
            CreateTables(names, place, reply) => {
                reply.with(mysql.create_tables_at(&names, &place).await)
            }
            CreateDatabase(name, charset, reply) => {
                reply.with(mysql.create_database(&name, &charset).await)
            }
            SetServerCharset(reply) => reply.with(mysql.set_server_charset().await),
            RequireLogging(reply) => reply.with(mysql.refuse_a_silent_replica().await),
            Spill(transaction, reply) => {
                reply.with(SpoolSettings::of(config).spill(Arc::unwrap_or_clone(transaction)))
            }
            ReadSpill(spill, offset, reply) => reply.with(spill.read(offset)),
            ScannedRows { task, rows, last_hash, reply } => {
                reply.with(self.readers().scanned_rows(task, rows, last_hash).await)
            }
        }
    }

    /// Only for the figures, so a server that is slow or out of connections is let be.
    pub(super) async fn read_retention(&mut self) {
        match tokio::time::timeout(RETENTION_PATIENCE, self.inspector().kept_log()).await {
            Ok(Ok(kept)) => {
                if self.metrics.log_is_kept(kept.retention, |it| kept.is_purged_after(it)) {
                    tracing::warn!(
                        fix = "do not stop the pipeline, and resume it if it is paused: it may still hold those changes",
                        "MySQL has purged the binlog that follows the stored position"
                    );
                }
            }
            _ => self.inspector().hang_up().await,
        }
        self.inspector().end_question().await;
    }

    async fn end_of_log(&mut self) -> Result<Position, Fault> {
        let end = self.inspector().end_of_log().await?;
        match &mut self.log {
            Some(log) => log.expect(&end.place),
            None => self.end_of_log = Some(end.place.clone()),
        }
        Ok(end)
    }

    async fn open(
        &mut self,
        stored: Option<Position>,
        gap: Option<Symptom>,
    ) -> Result<(ServerInfo, Option<Position>), Fault> {
        if let Some(mut earlier) = self.inspector.take() {
            earlier.hang_up().await;
        }
        let mut borrower = self.peer.as_ref().map(Peer::borrower);
        let open = || open_source_past(self.config, self.metrics, stored.as_ref(), gap);
        let Host { mut inspector, position } = match &mut borrower {
            Some(borrower) => Box::pin(borrower.log_in(open, |it| &it.inspector.server)).await?,
            None => open().await?,
        };
        inspector.borrower = borrower;
        Ok((server_info(self.inspector.insert(inspector)), position))
    }

    async fn pass_crash(&mut self, before: &Position) -> Result<Cursor, Fault> {
        self.log = None;
        let after = self.inspector().position_after_crash(before).await?;
        self.open_log(after, 1).await
    }

    async fn open_log(&mut self, from: Position, patience: u32) -> Result<Cursor, Fault> {
        let inspector = self.inspector();
        inspector.end_question().await;
        inspector.borrower.iter_mut().for_each(|it| it.is_streaming = true);
        let (server, awaited) = (inspector.server.clone(), self.end_of_log.clone());
        let pipeline = (self.config, self.peer.as_ref());
        let log = Feed::open(pipeline, &server, (from, patience), awaited).await?;
        Ok(self.log.insert(log).cursor())
    }
}

pub(super) fn server_info(inspector: &Inspector) -> ServerInfo {
    ServerInfo {
        dialect: inspector.server.dialect(),
        logs_cascades: inspector.server.logs_cascades(),
        json_has_points: inspector.json_has_points,
        collations: inspector.collations.clone(),
    }
}

async fn visible_end(inspector: &mut Inspector, config: &Pipeline) -> Result<Place, Fault> {
    // The account may have no connection to spare.
    inspector.hang_up().await;
    let mut scanner = Scanner::open(&inspector.server, SpoolSettings::of(config)).await?;
    let end = scanner.await_whole_log().await?;
    scanner.close().await;
    Ok(end)
}

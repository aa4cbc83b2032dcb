//! One attempt's side of MySQL: a connection's fate, and the answers to the engine.

use std::rc::Rc;
use std::sync::Arc;

use super::dice::{Failure, Reached};
use super::mysql::{DIALECT, MySql, session};
use super::process::Process;
use super::readers::Readers;
use super::stream::{self, Stream};
use super::tables::{CAPTURED, UNCAPTURED};
use crate::binlog::{HeldEvent, Transaction};
use crate::engine::{Answer, ServerInfo, SourceQuestion};
use crate::model::{Charsets, Fault, Grants, Place, Position, Symptom, Table, TableName};
use crate::schema::{self, Catalog, Entry, Logged};

/// To one server, for good.
#[derive(Clone)]
pub(super) struct Connection {
    pub process: Rc<Process>,
    /// Where its attempt began to read the log.
    pub first_position: Option<Rc<Position>>,
    server: u32,
}

impl Connection {
    /// Takes a round trip's time, and fails if the server is gone by then.
    pub(super) async fn wait(&self, late: Failure) -> Result<(), Fault> {
        let (process, world) = (&self.process, &self.process.world);
        process.wait(late).await;
        let (mut mysql, dice) = (world.mysql(), &world.dice);
        if mysql.has_gtids && mysql.server.id == self.server && process.is_hit_by(Failure::Failover)
        {
            let entries_per_file = 2 << dice.number(0..7);
            mysql.fail_over(dice.number(1..9) as u64, || dice.one_in(entries_per_file));
            // Without transactions, the topics may be any distance ahead of what such a replica shows.
            if let Some(checkpoint) = &world.judge.borrow().checkpoint
                && world.is_exactly_once()
                && dice.one_in(2)
            {
                let first =
                    mysql.first_unread(&checkpoint.position).saturating_sub(dice.number(0..4) / 3);
                mysql.lag_from(first, world.clock.now() + dice.micros(250_000..2_000_000));
                dice.reach(Reached::LaggingReplica);
            }
        }
        self.require_server(&mysql)
    }

    pub(super) fn require_server(&self, mysql: &MySql) -> Result<(), Fault> {
        if mysql.server.id == self.server { Ok(()) } else { Err(lost()) }
    }
}

pub(super) fn lost() -> Fault {
    Fault::unavailable("the connection to MySQL was lost", "")
}

pub(super) struct Source {
    connection: Connection,
    pub stream: Option<Stream>,
    pub readers: Readers,
}

impl Source {
    pub(super) fn new(process: &Rc<Process>) -> Self {
        let connection =
            Connection { process: Rc::clone(process), first_position: None, server: 0 };
        Self { connection, stream: None, readers: Readers::default() }
    }

    pub(super) fn connection(&self) -> Connection {
        self.connection.clone()
    }

    pub(super) async fn answer(&mut self, question: SourceQuestion) -> Answer {
        let process = &Rc::clone(&self.connection.process);
        let (world, clock) = (&process.world, &process.world.clock);
        match question {
            SourceQuestion::Open(stored, reply) => {
                self.connection.server = world.mysql().server.id;
                match process.be_refused_perhaps(Failure::SourceRefused) {
                    Ok(()) => reply.with(self.ask(|mysql| open(mysql, stored)).await.flatten()),
                    Err(fault) => reply.with(Err(fault)),
                }
            }
            SourceQuestion::Catalog(_, reply) => {
                reply.with(self.ask(|mysql| (catalog(mysql), mysql.end_of_log(clock.now()))).await)
            }
            SourceQuestion::WidenCatalog(catalog, _, reply) => {
                reply.with(self.ask(|_| catalog).await)
            }
            SourceQuestion::EndOfLog(reply) => {
                reply.with(self.ask(|mysql| mysql.end_of_log(clock.now())).await)
            }
            SourceQuestion::OpenLog(from, _, reply) => {
                self.connection.first_position = Some(Rc::new(from.clone()));
                reply.with(self.round_trip().await.map(|()| {
                    self.stream.insert(Stream::open(self.connection.clone(), from)).cursor.clone()
                }))
            }
            SourceQuestion::Charsets(_, reply) => {
                reply.with(self.ask(|_| Charsets::default()).await)
            }
            SourceQuestion::DeclaredTypes(name, reply) => {
                let types = |mysql: &MySql| mysql.table(&name).map(|it| it.definition.types());
                reply.with(self.ask(|mysql| types(mysql).unwrap_or_default()).await)
            }
            SourceQuestion::Weights(_, reply) => reply
                .with(self.ask(|_| (b' '..=b'9').map(|it| (it.into(), vec![it])).collect()).await),
            SourceQuestion::Statement(_, packed, reply) => {
                let text = str::from_utf8(HeldEvent::take(&mut &packed[..]).unwrap().body).unwrap();
                let (statement, text) = (schema::parse(text, &session()), text.to_owned());
                reply.with(
                    self.ask(|_| Logged {
                        statement,
                        session: session(),
                        thread: 1,
                        databases: None,
                        text,
                    })
                    .await,
                )
            }
            SourceQuestion::LiveTable(name, reply) => {
                let entry = |mysql: &MySql| Some(Entry::Known(mysql.table(&name)?.shown.clone()));
                reply.with(self.ask(entry).await)
            }
            SourceQuestion::ConnectAtOnce(reply) => reply.with(self.ask(|_| ()).await),
            SourceQuestion::LiveTables(names, _, reply) => {
                let entry =
                    |mysql: &MySql, name| Some(Entry::Known(mysql.table(name)?.shown.clone()));
                reply.with(
                    self.ask(|mysql| names.iter().map(|name| entry(mysql, name)).collect()).await,
                )
            }
            SourceQuestion::ChangedFrom(mut names, place, reply) => {
                let changed = |mysql: &MySql| {
                    names.retain(|it| {
                        mysql.is_redefined_from(it, mysql.server.entries_before(&place))
                    });
                    names
                };
                reply.with(self.ask(changed).await)
            }
            SourceQuestion::TableAt(name, place, reply) => {
                reply.with(self.ask(|mysql| table_at(mysql, &name, &place)).await)
            }
            // The account may not see that there are none.
            SourceQuestion::LacksTriggers(.., reply) => {
                reply.with(self.ask(|_| !world.dice.one_in(4)).await)
            }
            SourceQuestion::Reach(.., reply) => reply.with(self.ask(|_| None).await),
            // It is the only pipeline of its process.
            SourceQuestion::Allowance(reply) => reply.with(Ok(usize::MAX)),
            SourceQuestion::ChangesAfter(name, place, reply) => {
                let changes = |mysql: &MySql| {
                    mysql.is_redefined_from(&name, mysql.server.entries_before(&place) + 1)
                };
                reply.with(self.ask(changes).await)
            }
            SourceQuestion::Exists(name, reply) => {
                reply.with(self.ask(|mysql| Some(mysql.table(&name).is_some())).await)
            }
            // No column has labels or a default.
            SourceQuestion::CorrectTable(.., reply) => reply.with(self.ask(|_| None).await),
            SourceQuestion::WithRows(_, reply) | SourceQuestion::WrittenFrom(_, reply) => {
                reply.with(self.ask(|_| Vec::new()).await)
            }
            SourceQuestion::Grants(_, reply) => {
                let grants = |mysql: &MySql| {
                    let tables = mysql.live().map(|table| table.definition.name.clone()).collect();
                    Grants { is_global: true, tables, ..Grants::default() }
                };
                reply.with(self.ask(grants).await)
            }
            SourceQuestion::Prepared(xid, _, before, reply) => {
                world.dice.reach(Reached::PreparedReadAgain);
                let find = |mysql: &MySql| {
                    let index = mysql.last_prepare(&xid, mysql.server.entries_before(&before))?;
                    let read = || stream::transaction(world, mysql, index, |_| true);
                    (index >= mysql.server.purged).then(read)
                };
                reply.with(self.ask(find).await)
            }
            SourceQuestion::RequireLogging(reply) => reply.with(self.ask(|_| ()).await),
            SourceQuestion::Spill(transaction, reply) => {
                reply.with(Ok(stream::spilled(world, Transaction::clone(&transaction))))
            }
            SourceQuestion::ReadSpill(spill, offset, reply) => reply.with(spill.read(offset)),
            SourceQuestion::ScannedRows { task, rows, last_hash, reply } => {
                reply.with(self.readers.scanned_rows(world, task, rows, last_hash))
            }
            _ => panic!("the engine asks MySQL something that the workload gives no reason for"),
        }
    }

    async fn round_trip(&self) -> Result<(), Fault> {
        self.connection.wait(Failure::SourceLate).await?;
        if self.connection.process.is_hit_by(Failure::SourceLost) { Err(lost()) } else { Ok(()) }
    }

    async fn ask<T>(&self, answer: impl FnOnce(&MySql) -> T) -> Result<T, Fault> {
        self.round_trip().await.map(|()| answer(&self.connection.process.world.mysql()))
    }
}

fn open(
    mysql: &MySql,
    mut stored: Option<Position>,
) -> Result<(ServerInfo, Option<Position>), Fault> {
    let (server, mut lacking) = (mysql.server.identity(), mysql.server.applied()..mysql.log.len());
    if stored.as_ref().is_some_and(|position| lacking.any(|at| mysql.has_passed(position, at))) {
        return Err(Fault::unavailable("the replica has yet to apply what was read", "")
            .with(Symptom::CatchingUp));
    }
    if let Some(position) = stored.as_mut().filter(|position| position.server != server) {
        (position.place, position.server) = (mysql.first_unread_file(position), server);
        position.evidence = Default::default();
        position.evidence.in_step_from = Some(mysql.server.end_so_far());
    }
    let collations = [(255, "utf8mb4".to_owned())].into();
    let info =
        ServerInfo { dialect: DIALECT, logs_cascades: false, json_has_points: true, collations };
    Ok((info, stored))
}

fn catalog(mysql: &MySql) -> Catalog {
    let mut catalog = Catalog::new(DIALECT);
    [CAPTURED, UNCAPTURED].iter().for_each(|database| catalog.set_database(database, "utf8mb4"));
    for table in mysql.live() {
        catalog.set(table.definition.name.clone(), Entry::Known(Arc::clone(&table.shown)));
    }
    catalog
}

fn table_at(mysql: &MySql, name: &TableName, place: &Place) -> Result<Table, Fault> {
    let is_unchanged = !mysql.is_redefined_from(name, mysql.server.entries_before(place));
    let table = mysql.table(name).filter(|_| is_unchanged).map(|it| Table::clone(&it.shown));
    table.ok_or_else(|| Fault::refused("later DDL has changed it", "").with(Symptom::Redefined))
}

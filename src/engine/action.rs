//! All that passes between the engine and the world.
//!
//! Each step gives any number of [`Order`]s, which get no answer, and then one thing to do
//! [`Next`], whose result is the input of the following step.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::commits::Batch;
use super::encode_job::{EncodeJob, Encoded};
use super::read::{Chunk, ReaderNews, Task};
use crate::binlog::{Cursor, Interest, Run, Spill, Transaction};
use crate::format::RegistrySchema;
use crate::model::{
    Charsets, Checkpoint, DeclaredTypes, Fault, Grants, GtidSet, Held, IndexQuery, IndexRecord,
    IndexUpkeep, Leftover, Listing, Place, Position, Prepared, Records, RepairCause, Request,
    Spared, Staleness, Start, Symptom, Table, TableName, TopicKind, TopicSummary, Warning,
};
use crate::readback::RecordReader;
use crate::schema::{Catalog, Dialect, Entry, Logged};
use crate::state::{Definitions, Owner, Posted, SignalOffsets, State, TopicUuid, TopicUuids};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    /// Since the run began. All of the engine's own times are on this scale.
    pub elapsed: Duration,
    /// Since 1970. It may jump.
    pub wall: Duration,
}

#[expect(clippy::large_enum_variant, reason = "a step has few, and a box would cost more")]
pub(crate) enum Input {
    Begin,
    Answer(Answer),
    /// Ends a [`Wait`].
    News(News),
}

pub(crate) struct EngineStep<T> {
    pub orders: Vec<Order>,
    pub next: Next<T>,
}

#[expect(clippy::large_enum_variant, reason = "a step has few, and a box would cost more")]
pub(crate) enum Next<T> {
    Source(SourceQuestion),
    Sink(SinkQuestion),
    Wait(Wait),
    /// Waits for the oldest job of [`Order::Encode`] that was not waited for.
    Encoded(Reply<Encoded>),
    /// No step may follow.
    End(T),
}

/// Ends with any news, with a stop, or at `until`.
pub(crate) struct Wait {
    pub until: Duration,
    /// Whose rows to read from the log, and how many transactions at most.
    pub log: Option<(Rc<Interest>, usize)>,
    /// The task whose next piece is wanted, after [`Order::ReadView`].
    pub piece_of: Option<u64>,
}

#[derive(Default)]
pub(crate) struct News {
    pub run: Option<Run>,
    pub reports: Vec<ReaderNews>,
    /// The inner `None` follows a view's last piece.
    pub piece: Option<Result<Option<Chunk>, Fault>>,
    /// What [`Order::LookForTopics`] has found.
    pub topics: Option<Result<TopicUuids, Fault>>,
    /// The outcomes of [`Order::ReadTopic`], by its number.
    pub topics_read: Vec<(u64, Result<TopicSummary, Fault>)>,
    pub sink_failure: Option<Fault>,
}

#[expect(clippy::large_enum_variant, reason = "a step has few, and a box would cost more")]
pub(crate) enum Order {
    /// Closes the connection for questions. The next one may be days away.
    HangUpSource,
    HangUpSink,
    LookForTopics(TopicUuids),
    /// With the number of readers that should be there for the tasks so far.
    Dispatch(Box<Task>, usize),
    /// Has the rows read of the view that this task has opened.
    ReadView(u64),
    /// What this task has left open is not needed any more.
    Discard(u64),
    /// Gives up all tasks.
    StopReaders,
    /// Takes the place of any earlier one of that table.
    ReadTopic(Box<TopicReading>),
    /// The stream has sent the keys with these tags, since the table's topic was read.
    Settle(TableName, Vec<u128>),
    EndRepair(TableName),
    /// Has the cache of the cascade index filled from its topic, up to these offsets. The topic
    /// has all that was added so far.
    LoadIndex(Vec<i64>),
    AddToIndex(Records),
    /// Has the job run on the pool, with this buffer.
    Encode(Arc<EncodeJob>, Records),
    /// For the figures.
    ReadRetention,
    Note(Note),
}

/// Has the rows of a table's topic gathered, for its repair.
pub(crate) struct TopicReading {
    pub number: u64,
    pub table: TableName,
    pub reader: Arc<RecordReader>,
    /// By partition. All of this pipeline's records so far are committed, and lie before these.
    pub ends: Vec<i64>,
    /// The keys of later records are settled.
    pub began_at: Vec<i64>,
    pub is_sole_writer: bool,
    /// The stream's, which tells this server's transactions from others.
    pub position: Position,
}

/// For the figures and the log. Nothing depends on these.
pub(crate) enum Note {
    /// Without a `count` it is a standing fact, which counts once however often it is noticed.
    Warning {
        kind: Warning,
        subject: String,
        count: Option<u64>,
        fault: Fault,
    },
    /// The start is over, and the log is read from here.
    Ready(Checkpoint),
    /// The server has nothing for this pipeline after this position for now.
    EndOfLog(Position),
    /// The log has nothing for this pipeline from this position up to the transaction of that
    /// time, in microseconds since 1970.
    NothingUntil(Position, i64),
    TopicOf(TableName, String),
    TablesLeft(usize),
    TablesPaused(usize),
    /// Whether the pipeline is.
    Paused(bool),
    TableBegun {
        table: TableName,
        rows: u64,
        estimate: u64,
    },
    RowsRead(TableName, u64),
    TableDone(TableName),
    Staleness(TableName, Staleness),
    /// Of a repair, an audit or a filling of the cascade index.
    RepairProgress {
        table: TableName,
        rows: u64,
        estimate: u64,
    },
    Repaired {
        cause: RepairCause,
        sent: u64,
        deleted: u64,
    },
}

/// Questions to MySQL. All but the first go to the server that was opened last.
pub(crate) enum SourceQuestion {
    /// Chooses a server that is fit, and finds the stored position on it.
    Open(Option<Position>, Reply<(ServerInfo, Option<Position>)>),
    /// The same for a position after which the log has the gap that this symptom tells of. Gives
    /// where the gap ends, if anything tells.
    OpenPast(Position, Option<Symptom>, Reply<(ServerInfo, Option<Position>)>),
    /// Reads the log on from after the crash that it has stopped at.
    PassCrash(Position, Reply<Cursor>),
    /// Fails if a question would have to wait for a connection.
    ConnectAtOnce(Reply<()>),
    /// The catalog at a start or else at the end of the log, and that position.
    Catalog(Option<Start>, Reply<(Catalog, Position)>),
    /// Adds the databases that have come to be captured to a catalog that holds at the place.
    WidenCatalog(Catalog, Place, Reply<Catalog>),
    /// Gives it the server's labels and defaults. `false` if later DDL has kept a table from that.
    CorrectCatalog(Catalog, Place, Reply<(Catalog, bool)>),
    EndOfLog(Reply<Position>),
    /// The number multiplies the time for which the server may be silent.
    OpenLog(Position, u32, Reply<Cursor>),
    /// Gives all that are known, with these.
    Charsets(Vec<String>, Reply<Charsets>),
    /// Of the live table's columns. None if there is no such table, or it may not be read.
    DeclaredTypes(TableName, Reply<DeclaredTypes>),
    /// The code points up to U+FFFF, with their weights in this collation.
    Weights(String, Reply<Vec<(u32, Vec<u8>)>>),
    /// What this packed event of the transaction says.
    Statement(Arc<Transaction>, Vec<u8>, Reply<Logged>),
    LiveTable(TableName, Reply<Option<Entry>>),
    /// The first of these, and as many more as the time allows. `None` is a name without a table,
    /// and one that is locked or cannot be read is unknown.
    LiveTables(Vec<TableName>, Duration, Reply<Vec<Option<Entry>>>),
    /// Those that DDL has touched from the place on.
    ChangedFrom(BTreeSet<TableName>, Place, Reply<BTreeSet<TableName>>),
    /// The live definition, if it was in force for the transaction at the place. Else why not.
    TableAt(TableName, Place, Reply<Result<Table, Fault>>),
    /// The table with the server's labels and defaults, if those differ and held after the place.
    CorrectTable(Table, Place, Reply<Option<Table>>),
    /// Those that were certainly not there after the place, and those that may not have been.
    MissingAfter(Vec<TableName>, Place, Reply<(Vec<TableName>, Vec<TableName>)>),
    /// Whether DDL after the transaction at the place has touched the table.
    ChangesAfter(TableName, Place, Reply<bool>),
    /// Whether the name is sure to have been a plain table without a trigger since the place.
    LacksTriggers(TableName, Place, Reply<bool>),
    /// The databases that the statement at the place can have written, given the names that it may
    /// use for databases. `None` is any.
    Reach(Vec<String>, Place, Reply<Option<Vec<String>>>),
    /// How many tables the pipeline may keep of databases that it does not capture.
    Allowance(Reply<usize>),
    /// `None` if the server does not tell.
    Exists(TableName, Reply<Option<bool>>),
    /// Those of the tables that are seen to have a row. It waits for no connection.
    WithRows(Vec<TableName>, Reply<Vec<TableName>>),
    /// The tables that get rows soon after the place and before any DDL, in that order.
    WrittenFrom(Place, Reply<Vec<TableName>>),
    /// Searches the rows for labels. `false` if there was no time to finish.
    SearchLabels(Table, Reply<(Table, bool)>),
    /// The end of the log, once `SELECT` sees all before it.
    VisibleEnd(Reply<Place>),
    /// `true` waits for a connection if there is none to spare.
    Grants(bool, Reply<Grants>),
    SeesDatabase(String, Reply<bool>),
    /// Takes a second since 1970.
    WasCreatedBefore(TableName, u32, Reply<bool>),
    /// The last PREPARE of this xid before the place, if the server still has it.
    Prepared(String, Option<Prepared>, Place, Reply<Option<Transaction>>),
    /// Each table's `CREATE TABLE`, unless it has changed since the place.
    CreateTables(Vec<TableName>, Place, Reply<Vec<Option<String>>>),
    /// The statement that creates this database with this character set.
    CreateDatabase(String, String, Reply<String>),
    /// The statement that sets the server's character set.
    SetServerCharset(Reply<String>),
    /// Fails if the server has become a replica that does not log what it applies.
    RequireLogging(Reply<()>),
    /// Moves the transaction's events out of memory.
    Spill(Arc<Transaction>, Reply<Transaction>),
    ReadSpill(Arc<dyn Spill>, u64, Reply<Vec<u8>>),
    /// The next rows of a task's full scan: so many at most, and none past `last_hash`. If another
    /// is left up to there, with them comes a hash at which to cut the range.
    ScannedRows {
        task: u64,
        rows: usize,
        last_hash: u128,
        reply: Reply<(Chunk, Option<u128>)>,
    },
}

/// Questions to where the records and the state go.
#[expect(clippy::large_enum_variant, reason = "a step has few, and a box would cost more")]
pub(crate) enum SinkQuestion {
    Reach(Reply<()>),
    /// Fails if there is no state, although the pipeline is known to have run.
    RequireNoEarlierRun(Reply<()>),
    /// Leaves a request in the state, as a command would.
    Post(Request, Reply<()>),
    /// Disturbs nobody.
    LastClaim(Reply<Option<Owner>>),
    /// Shuts out every earlier writer and then reads the state. `true` if this run has not claimed
    /// the pipeline yet.
    Fence(bool, Reply<State>),
    /// Fails if these topics may hold rows of this pipeline. Takes the server's GTIDs.
    RequireNoEarlierRows(TablesByTopic, Option<GtidSet>, Reply<()>),
    /// The ids of those that exist, of topics that are expected to and of others.
    TopicIds(TopicUuids, Vec<String>, Reply<TopicUuids>),
    /// Commits the claim, if there is one, with the state to start from. `takes_over` says that the
    /// pipeline begins where another connector has ended.
    Claim {
        claim: Option<(Checkpoint, Definitions, Owner)>,
        takes_over: bool,
        reply: Reply<()>,
    },
    /// Makes ready for batches.
    Open(Reply<Opened>),
    /// Gives those that exist by then. Only the first is needed: any other may be left out.
    Topics(Vec<WantedTopic>, Reply<ReadyTopics>),
    /// Ends a topic's compaction, if binwake chose it. `false` if the topic stays compacted.
    AdmitNullKeys(String, Reply<bool>),
    /// The ids of the schemas of a topic's keys and values, and 0 for one that is absent.
    SchemaIds(String, [Option<RegistrySchema>; 2], Reply<[u32; 2]>),
    /// The requests that were posted since the state was read, or since the last time.
    Requests(Reply<Vec<Posted>>),
    /// The values of the signals for this pipeline from those offsets on, and the offsets after them.
    /// Without `from`, none of those that are there. `None` if it need not wait and has none yet.
    Signals {
        topic: String,
        from: Option<SignalOffsets>,
        waits: bool,
        reply: Reply<Option<(SignalOffsets, Vec<Vec<u8>>)>>,
    },
    /// Is answered once the batch is queued, with an empty buffer.
    Send(Box<Batch>, Reply<Records>),
    /// Is answered once the batches so far are committed. The last must have called for that.
    AwaitCommit(Reply<()>),
    /// By partition, the offset after its last record. None if there is no such topic.
    TopicEnds(String, Reply<Vec<i64>>),
    /// Takes the tags and the digests of a table's rows, and settles them.
    Compare(TableName, Vec<(u128, u64)>, Reply<Vec<Held>>),
    /// More of the rows that are not settled, or none just yet. After the last comes the number of
    /// those that were left out because they may be another writer's.
    Leftovers {
        table: TableName,
        listing: Listing,
        most: usize,
        reply: Reply<ControlFlow<Spared, Vec<Leftover>>>,
    },
    /// `None` if there are too many. These two wait until the cascade index is loaded.
    SearchIndex(IndexQuery, Reply<Option<Vec<IndexRecord>>>),
    DoubtedRows(Reply<Vec<IndexRecord>>),
    /// Takes the ids of the versions in use.
    IndexUpkeep(BTreeSet<u32>, Reply<IndexUpkeep>),
    /// Commits every batch that was sent. A failure that was reported is not reported again.
    Finish(Reply<()>),
}

/// The captured tables of each topic, as the catalog folds their names.
pub(crate) type TablesByTopic = BTreeMap<String, Vec<TableName>>;

pub(crate) struct WantedTopic {
    pub name: String,
    pub kind: TopicKind,
    /// If it is missing.
    pub may_create: bool,
}

#[derive(Clone)]
pub(crate) struct ReadyTopic {
    pub id: TopicUuid,
    /// The size of its largest record.
    pub limit: usize,
    pub is_compacted: bool,
}

pub(crate) type ReadyTopics = BTreeMap<String, ReadyTopic>;

pub(crate) struct Opened {
    /// How many changes this run has committed so far.
    pub changes: u64,
    /// The size from which records were found to be too large for the brokers, whatever the topic.
    pub request_limit: Option<usize>,
}

pub(crate) struct ServerInfo {
    pub dialect: Dialect,
    pub logs_cascades: bool,
    /// Whether the server prints a whole double in JSON as `3.0`.
    pub json_has_points: bool,
    /// Character sets by collation number.
    pub collations: HashMap<u32, String>,
}

/// Makes the answer to a question, of the type that the question expects.
pub(crate) struct Reply<T>(pub(super) PhantomData<T>);

pub(crate) struct Answer(pub(super) Box<dyn Any>);

impl<T: 'static> Reply<T> {
    pub(crate) fn with(self, outcome: Result<T, Fault>) -> Answer {
        Answer(Box::new(outcome))
    }
}

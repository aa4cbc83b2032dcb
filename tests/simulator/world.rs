//! All that one seed's jobs share, and the settings that it draws for the pipeline.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use super::clock::{Clock, Job};
use super::dice::{Dice, Failure, Reached};
use super::judge::Judge;
use super::kafka::Kafka;
use super::mysql::MySql;
use super::tables::CAPTURED;
use super::workload::Workload;
use crate::config::{self, Delivery, Pipeline, SnapshotMode};

/// The wall clock at the beginning, since 1970.
pub(super) const BEGINNING: Duration = Duration::from_secs(1_800_000_000);

static PIPELINE: LazyLock<Pipeline> = LazyLock::new(|| {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "pipeline = {{ namespace = 'a', flow = 'b', task = 'c' }}\n\
         mysql = {{ host = 'mysql', user = 'cdc' }}\n\
         capture.tables = '{CAPTURED}.*'\n\
         kafka = {{ brokers = 'kafka', topic_prefix = 'sim' }}"
    );
    std::fs::write(&file, text).unwrap();
    config::load_file(file.path()).unwrap().remove(0)
});

pub(super) struct World {
    pub clock: Clock,
    pub dice: Dice,
    pub config: Pipeline,
    pub kafka: RefCell<Kafka>,
    pub judge: RefCell<Judge>,
    pub workload: Workload,
    /// For the operator to see to.
    pub wants_second_copy: Cell<bool>,
    pub wants_stop: Cell<bool>,
    /// Requests on their way to Kafka, which outlive their senders.
    pub late_requests: RefCell<Vec<Job>>,
    /// So many more chunks and lookups may be read. Only `races` holds any back.
    pub chunks_allowed: Cell<usize>,
    pub lookups_allowed: Cell<usize>,
    pub trace: Option<RefCell<String>>,
    mysql: RefCell<MySql>,
}

impl World {
    /// `settle` has the last word on the settings.
    pub(super) fn new(seed: u64, is_traced: bool, settle: impl FnOnce(&mut Pipeline)) -> Self {
        let dice = Dice::new(seed);
        let (mut config, has_gtids) = (draw_config(&dice), !dice.one_in(4));
        settle(&mut config);
        if !has_gtids {
            dice.reach(Reached::NoGtids);
        }
        let world = Self {
            clock: Clock::default(),
            kafka: RefCell::new(Kafka::new(&config)),
            judge: RefCell::new(Judge::new(&config)),
            workload: Workload::new(&dice),
            wants_second_copy: Cell::default(),
            wants_stop: Cell::default(),
            late_requests: RefCell::default(),
            chunks_allowed: Cell::new(usize::MAX),
            lookups_allowed: Cell::new(usize::MAX),
            trace: is_traced.then(RefCell::default),
            mysql: RefCell::new(MySql::new(has_gtids)),
            dice,
            config,
        };
        let Pipeline { kafka, snapshot, .. } = &world.config;
        let (delivery, timeout) = (kafka.delivery, kafka.timeout);
        world.note(format_args!("GTIDs {has_gtids}, {delivery:?}, {timeout:?}, {snapshot:?}"));
        world
    }

    /// As it is by now.
    pub(super) fn mysql(&self) -> RefMut<'_, MySql> {
        let mut mysql = self.mysql.borrow_mut();
        mysql.advance(self.clock.now());
        mysql
    }

    pub(super) fn wall_time(&self) -> Duration {
        BEGINNING + self.clock.now()
    }

    pub(super) fn is_exactly_once(&self) -> bool {
        self.config.kafka.delivery == Delivery::ExactlyOnce
    }

    pub(super) fn note(&self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &self.trace {
            *trace.borrow_mut() += &format!("{:11.6} {line}\n", self.clock.now().as_secs_f64());
        }
    }

    /// To be called when the failure has hit a running process.
    pub(super) fn count(&self, failure: Failure, process: usize) {
        self.note(format_args!("FAULT {failure:?} hits process {process}"));
        self.dice.counts.borrow_mut().failures[failure as usize] += 1;
    }
}

fn draw_config(dice: &Dice) -> Pipeline {
    let mut config = PIPELINE.clone();
    let Pipeline { snapshot, kafka, records, repair, capture, .. } = &mut config;
    if dice.one_in(4) {
        kafka.delivery = Delivery::AtLeastOnce;
        dice.reach(Reached::AtLeastOnce);
    }
    kafka.timeout = Duration::from_secs(*dice.pick(&[1, 2, 60]).unwrap());
    kafka.partitions = dice.number(1..5) as _;
    // Far less than a file may ask for, so that a few rows are a huge transaction.
    kafka.buffer = *dice.pick(&[1 << 10, 1 << 20]).unwrap();
    if dice.one_in(10) {
        snapshot.mode = SnapshotMode::Never;
    }
    snapshot.chunk_rows = *dice.pick(&[2, 5, 100]).unwrap();
    snapshot.readers = dice.number(1..4);
    snapshot.max_rows_per_second = *dice.pick(&[None, None, None, Some(20), Some(100)]).unwrap();
    records.heartbeat = dice.one_in(8).then_some(Duration::from_millis(700));
    records.skips_unchanged = dice.one_in(4);
    records.transaction_metadata = dice.one_in(8);
    if dice.one_in(8) {
        let gtid = |_| format!("01010101-0101-0101-0101-010101010101:{}", dice.number(10..50));
        capture.skip_transactions = (0..3).map(gtid).collect();
    }
    repair.audit_every = dice.one_in(8).then_some(Duration::from_secs(5));
    config
}

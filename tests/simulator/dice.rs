//! The one source of chance, and the count of what it has brought about.
//!
//! Each seed leaves out about half of the kinds of fault and of work, and gives the others rates of
//! its own. A rare sequence is likelier among few kinds than among all.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

macro_rules! kinds {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $kind:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum $name { $($(#[$note])* $kind,)* }

        impl $name {
            pub(super) const ALL: &[Self] = &[$(Self::$kind,)*];
        }
    };
}

kinds! {
    /// What is done to a running process. These are the faults that the report counts.
    Failure {
        Crash,
        SecondCopy,
        Failover,
        Eviction,
        SourceLost,
        SourceLate,
        SourceRefused,
        StreamLost,
        StreamLate,
        ReaderLost,
        ReaderLate,
        SinkLost,
        SinkLate,
        SinkRefused,
        ReadbackLate,
        /// The commit goes through.
        CommitAnswerLost,
        /// It reaches the broker after its sender has given up.
        CommitRequestLate,
    }
}

kinds! {
    /// What applications and operators do.
    Work {
        Write,
        HugeWrite,
        PartlyRolledBack,
        XaPrepare,
        XaCommit,
        XaRollback,
        AddColumn,
        DropColumn,
        MoveColumn,
        AddForeignKey,
        DropForeignKey,
        CreateTable,
        Rotate,
        Purge,
        Stop,
        OtherWriter,
        /// From here on, each has a whole table read, which would hide what a cascade has left wrong.
        ReadAgain,
        Repair,
        RenameColumn,
        AddDefault,
        ChangeKey,
        Truncate,
        DropTable,
        RenameTable,
        SwapTables,
        StatementWrite,
        PartialWrite,
        Incident,
        UnloggedWrite,
        DeleteTopic,
        DeleteIndex,
    }
}

kinds! {
    /// What cannot be drawn, but must come about for the seeds to prove anything.
    Reached {
        AtLeastOnce,
        NoGtids,
        CascadingDelete,
        CascadingUpdate,
        CascadingKeyChange,
        CascadeToGrandchild,
        LaggingReplica,
        FirstPositionAheadOfGtids,
        ReadOfAnInvisibleCommit,
        WaitForXaCommit,
        Chunk,
        FullScan,
        View,
        Lookup,
        RepairRow,
        RepairDelete,
        CascadeRow,
        CascadeDelete,
        IndexReadAgain,
        Audit,
        SteadyWrites,
        SkippedTransaction,
        Spill,
        EncodeJob,
        SeveralJobsAtOnce,
        JobFromASpill,
        HalfSentTransaction,
        PreparedReadAgain,
        FullQueue,
        TransactionTimeout,
        TornWrites,
        Repeat,
        Superseded,
        CaughtUp,
        MaxRecords,
    }
}

pub(super) struct Counts {
    pub failures: [u64; Failure::ALL.len()],
    pub work: [u64; Work::ALL.len()],
    pub reached: [u64; Reached::ALL.len()],
}

impl Default for Counts {
    fn default() -> Self {
        Self { failures: [0; _], work: [0; _], reached: [0; _] }
    }
}

impl Counts {
    pub(super) fn add(&mut self, other: &Self) {
        let sums = self.failures.iter_mut().chain(&mut self.work).chain(&mut self.reached);
        sums.zip(other.named()).for_each(|(sum, (_, count))| *sum += count);
    }

    pub(super) fn named(&self) -> impl Iterator<Item = (&'static dyn std::fmt::Debug, u64)> {
        fn names<T: std::fmt::Debug>(all: &[T]) -> impl Iterator<Item = &dyn std::fmt::Debug> {
            all.iter().map(|kind| kind as _)
        }
        let names = names(Failure::ALL).chain(names(Work::ALL)).chain(names(Reached::ALL));
        names.zip(self.failures.into_iter().chain(self.work).chain(self.reached))
    }
}

pub(super) struct Dice {
    random: RefCell<fastrand::Rng>,
    /// One in so many chances, and 0 for never.
    rates: Vec<usize>,
    /// Each as often as its weight says.
    work: Vec<Work>,
    /// Faults and work have ceased.
    pub is_calm: Cell<bool>,
    pub counts: RefCell<Counts>,
}

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let base = 30 << random.usize(..4);
        let mut rate = |failure: &Failure| {
            // These have far fewer chances than those that may come at every question.
            let usual = match failure {
                Failure::CommitAnswerLost | Failure::CommitRequestLate => base / 8,
                Failure::ReadbackLate => base / 16,
                Failure::ReaderLate | Failure::StreamLate | Failure::StreamLost => base / 4,
                Failure::Crash | Failure::SecondCopy | Failure::Failover => base * 2,
                _ => base,
            };
            usual * random.choice([0, 0, 1, 1, 3]).unwrap()
        };
        let rates = Failure::ALL.iter().map(&mut rate).collect();
        let mut work = vec![Work::Write; 12];
        let sixteenths = random.choice([0, 2, 4, 10]).unwrap();
        for &kind in Work::ALL {
            if (kind as usize) < Work::ReadAgain as usize || random.u32(..16) < sixteenths {
                work.extend(std::iter::repeat_n(kind, random.choice([0, 0, 1, 1, 3]).unwrap()));
            }
        }
        let (is_calm, counts) = Default::default();
        Self { random: RefCell::new(random), rates, work, is_calm, counts }
    }

    pub(super) fn number(&self, range: Range<usize>) -> usize {
        self.random.borrow_mut().u32(range.start as u32..range.end as u32) as usize
    }

    pub(super) fn one_in(&self, chances: usize) -> bool {
        self.number(0..chances) == 0
    }

    pub(super) fn pick<'a, T>(&self, among: &'a [T]) -> Option<&'a T> {
        among.get(self.number(0..among.len().max(1)))
    }

    /// Short times are as likely as long ones: each doubling has the same chance.
    pub(super) fn micros(&self, range: Range<usize>) -> Duration {
        let least =
            range.start << self.number(0..(range.end / range.start).ilog2().max(1) as usize);
        Duration::from_micros(self.number(least..range.end.min(least * 2)) as u64)
    }

    pub(super) fn work(&self) -> Work {
        *self.pick(&self.work).unwrap()
    }

    pub(super) fn may_draw(&self, failure: Failure) -> bool {
        self.rates[failure as usize] > 0
    }

    pub(super) fn draws(&self, failure: Failure) -> bool {
        self.may_draw(failure) && !self.is_calm.get() && self.one_in(self.rates[failure as usize])
    }

    pub(super) fn reach(&self, reached: Reached) {
        self.counts.borrow_mut().reached[reached as usize] += 1;
    }
}

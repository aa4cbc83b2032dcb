//! The course of one seed: processes are started while there is work, and then must catch up.

use std::rc::Rc;
use std::time::Duration;

use super::clock::NEVER;
use super::dice::{Dice, Failure, Reached};
use super::process::Process;
use super::workload::{self, Session};
use super::world::World;
use crate::config::{Pipeline, SnapshotMode};
use crate::engine::{Bounds, Ended};
use crate::model::{Purpose, Request, Scan};

/// From the last fault. It covers the latest answer and the longest pause, with time to spare.
const PATIENCE: Duration = Duration::from_secs(60);
/// More than a run's eight rounds of reading meet, although a table without a key grows in each.
const STEADY_WRITES: usize = 10_000;
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Operator {
    world: Rc<World>,
    running: Vec<Rc<Process>>,
    started: usize,
}

pub(super) async fn operate(world: Rc<World>) {
    workload::populate(&world);
    let shared = Rc::clone(&world);
    let _applications = world.clock.spawn(async move {
        while !shared.workload.is_over() {
            shared.clock.sleep(shared.dice.micros(2000..2_000_000)).await;
            workload::work(&shared);
        }
    });
    let mut operator = Operator::new(world);
    operator.run_with_faults().await;
    operator.catch_up().await;
    operator.run_beside_writes().await;
    operator.run_once_more().await;
}

impl Operator {
    pub(super) fn new(world: Rc<World>) -> Self {
        Self { world, running: Vec::new(), started: 0 }
    }

    async fn run_with_faults(&mut self) {
        let world = &Rc::clone(&self.world);
        while !world.workload.is_over() {
            self.running.retain(|process| process.is_running());
            if world.wants_stop.take() {
                self.running.iter().for_each(|process| process.is_stopped.set(true));
            }
            if let ([first], true) = (&self.running[..], world.wants_second_copy.take()) {
                world.count(Failure::SecondCopy, first.number);
                self.start(draw_bounds(&world.dice));
            } else if self.running.is_empty() {
                world.clock.sleep(world.dice.micros(1000..500_000)).await;
                self.start(draw_bounds(&world.dice));
            }
            let is_needed = || {
                world.workload.is_over()
                    || world.wants_stop.get()
                    || world.wants_second_copy.get()
                    || self.is_idle()
            };
            world.clock.until(NEVER, is_needed).await;
        }
    }

    pub(super) async fn catch_up(&mut self) {
        let world = &Rc::clone(&self.world);
        world.note(format_args!("faults and work have ceased"));
        world.dice.is_calm.set(true);
        let due = world.clock.now() + PATIENCE;
        // Only an audit or `verify` finds what was not logged, and an audit sends no missing rows
        // where there are no snapshots.
        let Pipeline { repair, snapshot, .. } = &world.config;
        let mut is_verify_due = world.judge.borrow().has_hidden_changes
            && (repair.audit_every.is_none() || snapshot.mode == SnapshotMode::Never);
        while let Err(difference) = self.require_all() {
            if is_verify_due && self.require_rest().is_ok() {
                let tables = world.judge.borrow().doubted_and_different().into_iter();
                let asked =
                    Vec::from_iter(tables.map(|table| Request::new(table, Purpose::Repair)));
                world.kafka.borrow_mut().post(world, &asked);
                is_verify_due = false;
            }
            assert!(world.clock.now() < due, "{PATIENCE:?} after the last fault, {difference}");
            if self.is_idle() {
                self.start(Bounds::default());
            }
            world.clock.sleep(LOOK_INTERVAL).await;
        }
        self.running.iter().for_each(|process| process.is_stopped.set(true));
        self.await_end(PATIENCE).await;
        if !world.judge.borrow().has_hidden_changes {
            world.judge.borrow_mut().end_doubts();
        }
    }

    /// A run must catch up although each of its queries meets a write, which may cascade.
    async fn run_beside_writes(&mut self) {
        let World { workload, dice, judge, .. } = &*Rc::clone(&self.world);
        if !workload.has_foreign_keys || judge.borrow().has_hidden_changes || !dice.one_in(4) {
            return;
        }
        workload.steady_writes.set(STEADY_WRITES);
        workload::work_beside_reader(&self.world);
        if dice.one_in(2) {
            Session { world: &self.world, mysql: &mut self.world.mysql() }.lose_events();
        }
        self.start(Bounds { until_caught_up: true, ..Bounds::default() });
        // The tables grow meanwhile, and may be read at a few rows a second.
        self.await_end(10 * PATIENCE).await;
        match workload.steady_writes.replace(0) {
            0 => panic!("a run has not caught up until the writes ceased"),
            left if left + 1 < STEADY_WRITES => dice.reach(Reached::SteadyWrites),
            _ => {}
        }
        self.world.clock.sleep(LOOK_INTERVAL).await;
    }

    /// What is stored must be as right as the topics are.
    async fn run_once_more(&mut self) {
        let last = self.start(Bounds { until_caught_up: true, ..Bounds::default() });
        self.await_end(PATIENCE).await;
        assert_eq!(last.ended.get(), Some(Ended::CaughtUp), "of a run without faults");
        if let Err(difference) = self.require_all() {
            panic!("after one more run, {difference}");
        }
    }

    fn require_all(&self) -> Result<(), String> {
        self.require_rest()?;
        self.world.judge.borrow().require_all()
    }

    /// The stored state must have nothing left to do but audits.
    fn require_rest(&self) -> Result<(), String> {
        let (kafka, mysql) = (self.world.kafka.borrow(), self.world.mysql());
        let state = kafka.state().unwrap();
        let checkpoint = state.checkpoint.as_ref().ok_or("there is no checkpoint")?;
        let mut tables = state.progress().into_iter().chain(state.links());
        if kafka.has_requests() {
            Err("a request is still waiting".into())
        } else if mysql.first_unread(&checkpoint.position) < mysql.log.len() {
            Err(format!("the checkpoint is at {}", checkpoint.position))
        } else if !checkpoint.cascades.is_empty() {
            Err(format!("cascades are not confirmed: {:?}", checkpoint.cascades))
        } else if let Some(left) = tables.find(|(_, it)| !it.scans.iter().all(Scan::is_audit)) {
            Err(format!("a scan is not finished: {left:?}"))
        } else {
            Ok(())
        }
    }

    async fn await_end(&self, patience: Duration) {
        let clock = &self.world.clock;
        assert!(clock.until(clock.now() + patience, || self.is_idle()).await, "a run does not end");
    }

    fn is_idle(&self) -> bool {
        !self.running.iter().any(|process| process.is_running())
    }

    pub(super) fn start(&mut self, bounds: Bounds) -> Rc<Process> {
        self.started += 1;
        let process = Process::start(&self.world, self.started, bounds);
        self.running.push(Rc::clone(&process));
        process
    }
}

fn draw_bounds(dice: &Dice) -> Bounds {
    Bounds {
        until_caught_up: dice.one_in(5),
        max_records: dice.one_in(5).then(|| dice.number(1..40) as u64),
        max_duration: dice.one_in(12).then(|| dice.micros(50_000..4_000_000)),
        max_wait: dice.one_in(12).then(|| dice.micros(50_000..4_000_000)),
    }
}

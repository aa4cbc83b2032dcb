//! Turns what was queued for a subscriber into the runs that a connection of its own would give.
//! No I/O.

use std::collections::VecDeque;
use std::sync::Arc;

use super::progress::has_seen;
use super::queues::{Item, Routed};
use super::routes::{Spelling, name_in};
use crate::binlog::{Cursor, Interest, Run, RunEnd, Transaction};
use crate::model::{Fault, Place};

pub(super) struct Inbox {
    /// After the last run.
    pub cursor: Cursor,
    pub items: VecDeque<Item>,
    unfinished: Option<Place>,
    /// The last transaction before the cursor, if it was not routed here. It is handed on by
    /// itself, since its time shows how far the pipeline lags.
    skipped: Option<Transaction>,
}

/// Gives the transaction with the rows of only these tables, or `None` if that takes time.
pub(super) type Narrow<'a> =
    &'a mut dyn FnMut(&Arc<Transaction>, Vec<Spelling>) -> Option<Result<Transaction, Fault>>;

impl Inbox {
    pub(super) fn new(cursor: Cursor) -> Self {
        Self { cursor, items: VecDeque::new(), unfinished: None, skipped: None }
    }

    pub(super) fn run_of(
        &self,
        transactions: Vec<Arc<Transaction>>,
        end: Result<RunEnd, Fault>,
    ) -> Run {
        Run { transactions, cursor: self.cursor.clone(), unfinished: self.unfinished.clone(), end }
    }

    /// `None` if there is no item, or the first waits for `narrow`. Nothing lies between the last
    /// run's cursor and the transactions, so each position among them is whole.
    pub(super) fn next_run(
        &mut self,
        interest: &Interest,
        most: usize,
        narrow: Narrow<'_>,
    ) -> Option<Run> {
        let mut transactions = Vec::from_iter(self.skipped.take().map(Arc::new));
        let (mut has_rows, mut has_moved, mut end) = (false, false, Ok(RunEnd::More));
        while let Some(item) = self.items.front() {
            match item {
                Item::Transaction(routed) if has_seen(&self.cursor, &routed.whole) => {}
                Item::Transaction(_) if has_moved || transactions.len() >= most => break,
                Item::Transaction(routed) => {
                    let is_new = |table: &&Spelling| !interest.contains_key(&***table);
                    if let Some(table) = routed.tables.iter().find(is_new) {
                        end = Ok(RunEnd::NewTable((**table).into(), name_in(table)));
                        break;
                    }
                    let transaction = match as_wanted(routed, interest, narrow) {
                        Some(Ok(transaction)) => transaction,
                        Some(Err(fault)) => return Some(self.run_of(transactions, Err(fault))),
                        None => break,
                    };
                    self.cursor.pass(&transaction);
                    self.unfinished = None;
                    transactions.push(transaction);
                    (has_rows, has_moved) = (true, routed.has_statement);
                }
                // Publishing may widen the interest to what was not routed here.
                Item::Progress(_) if has_rows => break,
                Item::Progress(progress) => {
                    let skipped = progress.move_on(&mut self.cursor);
                    let is_last = matches!(self.items.get(1), None | Some(Item::Heartbeat));
                    self.skipped = skipped.filter(|_| is_last).cloned();
                    self.unfinished.clone_from(&progress.unfinished);
                    has_moved = true;
                }
                Item::FileHead(head) => {
                    self.cursor.enter_file(head);
                    has_moved = true;
                }
                Item::Heartbeat if self.skipped.is_some() => break,
                Item::Heartbeat => end = Ok(RunEnd::Heartbeat),
                Item::Fault(fault) => return Some(self.run_of(transactions, Err(fault.clone()))),
            }
            self.items.pop_front();
        }
        let has_news = has_moved || !transactions.is_empty() || end != Ok(RunEnd::More);
        has_news.then(|| self.run_of(transactions, end))
    }
}

fn as_wanted(
    Routed { whole, tables, bare, .. }: &Routed,
    interest: &Interest,
    narrow: Narrow<'_>,
) -> Option<Result<Arc<Transaction>, Fault>> {
    let is_wanted = |table: &&Spelling| interest.get(&***table) == Some(&true);
    Some(Ok(match tables.iter().filter(is_wanted).count() {
        count if count == tables.len() => Arc::clone(whole),
        0 => bare.clone().unwrap_or_else(|| Arc::new(whole.without_events())),
        _ => {
            let wanted = tables.iter().filter(is_wanted).cloned().collect();
            return narrow(whole, wanted).map(|narrowed| narrowed.map(Arc::new));
        }
    }))
}

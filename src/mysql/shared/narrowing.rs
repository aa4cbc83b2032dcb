//! Takes from a transaction the rows that were held for other pipelines.
//!
//! Both functions block if the transaction is on disk, or a part of it has to go there.

use foldhash::HashMap;

use super::routes::Spelling;
use crate::binlog::{self, HeldEvent, Transaction, kind, spell};
use crate::model::Fault;
use crate::mysql::SpoolSettings;
use crate::mysql::spool::{Spool, blocks};

struct Part {
    transaction: Transaction,
    spool: Spool,
    /// The number of the last statement's text that it has got.
    query: Option<u64>,
}

/// The transaction as a reader would have held it that wants only these tables.
pub(super) fn narrow(
    whole: &Transaction,
    tables: Vec<Spelling>,
    spool: &SpoolSettings,
) -> Result<Transaction, Fault> {
    split(whole, &[tables], spool).map(|mut parts| parts.remove(0))
}

/// The same for each of these sets, in one pass.
pub(super) fn split(
    whole: &Transaction,
    sets: &[Vec<Spelling>],
    spool: &SpoolSettings,
) -> Result<Vec<Transaction>, Fault> {
    let (mut by_spelling, mut parts) = (HashMap::<&[u8], Vec<usize>>::default(), Vec::new());
    for (at, tables) in sets.iter().enumerate() {
        tables.iter().for_each(|table| by_spelling.entry(table).or_default().push(at));
        let (transaction, spool) = (whole.without_events(), Spool::new(spool.clone()));
        parts.push(Part { transaction, spool, query: None });
    }
    let all = Vec::from_iter(0..sets.len());
    let (mut by_id, mut spelling) = (HashMap::<[u8; 6], &[usize]>::default(), Vec::new());
    // A statement's text goes before the first of its table maps that a part has.
    let mut query: Option<(u64, Vec<u8>)> = None;
    let mut number = 0;
    for block in blocks(whole) {
        let block = block?;
        let mut rest = block.as_slice();
        while let Some(event) = HeldEvent::take(&mut rest) {
            let (id, mut text) = (event.body.first_chunk().copied(), None);
            let takers = match event.kind {
                kind::ROWS_QUERY => {
                    query = Some((number, event.body.to_vec()));
                    &[][..]
                }
                kind::TABLE_MAP if let Ok((_, db, table)) = binlog::table_map_name(event.body) => {
                    let takers = by_spelling.get(spell(db, table, &mut spelling));
                    let takers = takers.map_or(&[][..], Vec::as_slice);
                    by_id.extend(id.map(|id| (id, takers)));
                    text = query.as_ref();
                    takers
                }
                _ if kind::is_rows(event.kind) => {
                    id.and_then(|id| by_id.get(&id).copied()).unwrap_or(&all)
                }
                _ => &all,
            };
            let is_undone = whole.is_undone(number);
            takers.iter().try_for_each(|&at| parts[at].push(&event, text, is_undone))?;
            number += 1;
        }
    }
    let finish = |mut it: Part| it.spool.finish(&mut it.transaction).map(|()| it.transaction);
    parts.into_iter().map(finish).collect()
}

impl Part {
    fn push(
        &mut self,
        event: &HeldEvent<'_>,
        query: Option<&(u64, Vec<u8>)>,
        is_undone: bool,
    ) -> Result<(), Fault> {
        let Self { transaction, spool, query: last_query } = self;
        let first = transaction.event_count;
        if let Some((_, body)) = query.filter(|(it, _)| last_query.replace(*it) != Some(*it)) {
            spool.push(&HeldEvent { kind: kind::ROWS_QUERY, body, ..*event }, transaction)?;
        }
        spool.push(event, transaction)?;
        match transaction.undone.last_mut() {
            _ if !is_undone => {}
            Some(last) if last.end == first => last.end = transaction.event_count,
            _ => transaction.undone.push(first..transaction.event_count),
        }
        Ok(())
    }
}

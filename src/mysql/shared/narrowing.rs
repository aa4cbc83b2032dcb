//! Takes from a transaction the rows that were held for other pipelines.

use crate::binlog::{self, HeldEvent, Transaction, kind, spell};
use crate::model::Fault;
use crate::mysql::SpoolSettings;
use crate::mysql::spool::{Spool, blocks};

/// The transaction as a reader would have held it that wants only these spellings. It blocks if the
/// transaction is on disk.
pub(super) fn narrow(
    whole: &Transaction,
    is_wanted: impl Fn(&[u8]) -> bool,
    spool: SpoolSettings,
) -> Result<Transaction, Fault> {
    let (mut narrow, mut spool) = (whole.without_events(), Spool::new(spool));
    let (mut unwanted_ids, mut spelling) = (Vec::new(), Vec::new());
    // A statement's text, until one of its table maps is kept.
    let mut query: Option<Vec<u8>> = None;
    let mut number = 0;
    for block in blocks(whole) {
        let block = block?;
        let mut rest = block.as_slice();
        while let Some(event) = HeldEvent::take(&mut rest) {
            let first = narrow.event_count;
            let is_kept = match event.kind {
                kind::ROWS_QUERY => {
                    query = Some(event.body.to_vec());
                    false
                }
                kind::TABLE_MAP if let Ok(map) = binlog::table_map_name(event.body) => {
                    let (id, database, table) = map;
                    let is_kept = is_wanted(spell(database, table, &mut spelling));
                    unwanted_ids.retain(|&other| other != id);
                    unwanted_ids.extend((!is_kept).then_some(id));
                    if let Some(text) = query.take_if(|_| is_kept) {
                        let query = HeldEvent { kind: kind::ROWS_QUERY, body: &text, ..event };
                        spool.push(&query, &mut narrow)?;
                    }
                    is_kept
                }
                _ if kind::is_rows(event.kind) => {
                    !unwanted_ids.iter().any(|id| event.body.starts_with(&id.to_le_bytes()[..6]))
                }
                _ => true,
            };
            if is_kept {
                spool.push(&event, &mut narrow)?;
            }
            if is_kept && whole.is_undone(number) {
                match narrow.undone.last_mut() {
                    Some(last) if last.end == first => last.end = narrow.event_count,
                    _ => narrow.undone.push(first..narrow.event_count),
                }
            }
            number += 1;
        }
    }
    spool.finish(&mut narrow).map(|()| narrow)
}

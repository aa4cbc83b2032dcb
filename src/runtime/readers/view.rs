//! Reads a table without a key, whole and as of one moment.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::rows::{encode, fill_from_held, hold, selects};
use super::shared::{FromReader, Shared, View, encoders};
use super::turns::Turn;
use crate::engine::read::{CHUNK_BYTES, Chunk, Outcome, ReadPlan};
use crate::model::{Fault, Place, Symptom};
use crate::mysql::{Rows, Scanner, SelectedRows};
use crate::threads::on_pool;

struct Pieces<'t>(mpsc::Sender<Result<Option<Chunk>, Fault>>, &'t Turn);

impl Pieces<'_> {
    /// Says whether it is wanted.
    async fn send(&self, piece: Result<Option<Chunk>, Fault>) -> bool {
        self.1.wait_for(self.0.send(piece)).await.is_ok()
    }
}

/// With whether more may follow, or the fault that does.
type Taken = (SelectedRows, Result<bool, Fault>);

/// Says whether the connection can take another query.
///
/// An engine without read views keeps writers out while a `SELECT` runs, so there the view is that
/// of the query itself, and a second connection looks where the log ends meanwhile.
pub(super) async fn read(
    shared: &Shared,
    (scanner, turn): (&mut Scanner, &Turn),
    id: u64,
    plan: &Arc<ReadPlan>,
    limit: usize,
) -> Result<bool, Fault> {
    let (table, has_views) = (&plan.table, plan.table.can_roll_back());
    let query = plan.select_all();
    let (sender, pieces) = mpsc::channel(1);
    let sender = Pieces(sender, turn);
    let (accept, accepted) = oneshot::channel();
    let report = |from, end| {
        shared.send(FromReader::View(id, View { read: Some(accept), pieces }));
        shared.done(id, end, Ok(Outcome::View(from)));
    };
    // All that can be done before the window opens is: the shorter it is, the likelier it is empty.
    let other = match has_views {
        true => None,
        false => match shared.server.connect().await {
            Err(fault) if fault.is(Symptom::NoConnection) => None,
            connection => Some(connection?),
        },
    };
    let from = scanner.visible_end(&table.name).await?;
    let mut place = from.clone();
    let (rows, first) = if let Some(mut other) = other {
        let mut rows = scanner.select(&query, selects(plan)).await?;
        let (first, goes_on) = rows.take(1, CHUNK_BYTES).await;
        let goes_on = goes_on?;
        report(from, shared.server.end_of_log(&mut other).await?);
        other.close().await;
        (Ok(rows), Some((first, Ok(goes_on))))
    } else if has_views {
        let end;
        (place, end) = scanner.open_view(&table.name, from).await?;
        report(place.clone(), end);
        if turn.wait_for(accepted).await.is_err() {
            return Ok(scanner.close_view().await.is_ok());
        }
        (scanner.select(&query, selects(plan)).await, None)
    } else {
        // With one connection, the end of the log can be read only after the last row.
        let mut numbers = (0_u128..).map(u128::reverse_bits);
        let rows = scanner.select(&query, selects(plan)).await?;
        let mut held = hold(rows, &shared.spool, move |piece, held| {
            piece.packets().zip(&mut numbers).try_for_each(|(packet, at)| held.push(at, packet))
        })
        .await?;
        report(from, scanner.end_of_log().await?);
        let send_all = async {
            loop {
                let (plan, place) = (Arc::clone(plan), place.clone());
                let fill =
                    move || (fill_from_held(&plan, &place, &mut held, (limit, u128::MAX)), held);
                let filled;
                (filled, held) = on_pool(fill)?.await?;
                let (piece, cut) = filled?;
                if !sender.send(Ok(Some(piece))).await || cut.is_none() {
                    return Ok(None);
                }
            }
        };
        let sent = send_all.await;
        sender.send(sent).await;
        return Ok(true);
    };
    let sent = async { send_pieces((plan, &place), (rows?, first), limit, &sender).await }.await;
    let is_usable = sent == Ok(true) && scanner.close_view().await.is_ok();
    sender.send(sent.map(|_| None)).await;
    Ok(is_usable)
}

/// Has several pieces encoded at once, and sends them in order. Says whether all were wanted.
async fn send_pieces(
    (plan, place): (&Arc<ReadPlan>, &Place),
    (mut rows, mut first): (Rows<'_>, Option<Taken>),
    limit: usize,
    sender: &Pieces<'_>,
) -> Result<bool, Fault> {
    let begin = |taken: Taken, from: usize| {
        let (plan, place) = (Arc::clone(plan), place.clone());
        on_pool(move || {
            encode(&plan, &place, &taken.0, from).map(|(piece, _)| (piece, taken, from))
        })
    };
    let (mut encoding, mut goes_on) = (VecDeque::new(), true);
    // Until the size of the records is known, one piece is read at a time.
    let (mut count, mut at_once) = (limit, 1);
    loop {
        while goes_on && encoding.len() < at_once {
            let taken = match first.take() {
                Some(first) => first,
                None => rows.take(count, CHUNK_BYTES).await,
            };
            goes_on = taken.1 == Ok(true);
            encoding.push_back(begin(taken, 0)?);
        }
        let Some(next) = encoding.pop_front() else { return Ok(true) };
        let (piece, taken, from) = next.await??;
        let row_bytes = piece.records.bytes.len() / piece.rows.max(1);
        (count, at_once) = ((CHUNK_BYTES / 8 * 7 / row_bytes.max(1)).clamp(1, limit), encoders());
        if from + piece.rows < taken.0.count() {
            encoding.push_front(begin(taken, from + piece.rows)?);
        } else {
            taken.1?;
        }
        if !sender.send(Ok(Some(piece))).await {
            return Ok(false);
        }
    }
}

//! Lets a few pipelines at a time ask the server, in the order in which they have come.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::mysql::Permits;

pub(super) struct Turns {
    pub permits: Permits,
    /// With the numbers of their turns, the oldest first.
    held: Mutex<VecDeque<(u64, OwnedSemaphorePermit)>>,
    /// Grows whenever a turn begins or is taken away.
    changes: AtomicU64,
}

pub(super) struct Turn(Arc<Turns>, u64);

impl Turns {
    pub(super) fn new(count: usize) -> Arc<Self> {
        let (held, changes) = Default::default();
        Arc::new(Self { permits: Permits::new(count), held, changes })
    }

    /// If no turn ends within `patience`, their questions are waiting for locks. The oldest then
    /// goes on without its turn. Cancel-safe.
    pub(super) async fn next(self: &Arc<Self>, patience: Duration) -> Turn {
        let mut permit = std::pin::pin!(Arc::clone(&self.permits.free).acquire_owned());
        loop {
            let before = self.changes.load(Relaxed);
            if let Ok(permit) = timeout(patience, &mut permit).await {
                let number = self.changes.fetch_add(1, Relaxed);
                self.held.lock().extend(permit.map(|permit| (number, permit)));
                return Turn(Arc::clone(self), number);
            } else if self.changes.compare_exchange(before, before + 1, Relaxed, Relaxed).is_ok() {
                self.end(|_| true);
            }
        }
    }

    /// Ends the oldest of these turns.
    fn end(&self, is_meant: impl Fn(u64) -> bool) {
        let mut held = self.held.lock();
        let at = held.iter().position(|(number, _)| is_meant(*number));
        at.and_then(|at| held.remove(at)).into_iter().for_each(|it| self.permits.give_back(it.1));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.end(|number| number == self.1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn a_question_that_is_stuck_holds_up_the_others_only_once() {
        let turns = Turns::new(1);
        let stuck = turns.next(LONG).await;
        drop(turns.next(Duration::from_millis(1)).await);
        let _next = turns.next(LONG).now_or_never().unwrap();
        drop(stuck);
        assert!(turns.next(LONG).now_or_never().is_none());
    }

    #[tokio::test]
    async fn the_turns_become_fewer_also_while_others_wait() {
        let turns = Turns::new(2);
        let [first, second] = [turns.next(LONG).await, turns.next(LONG).await];
        let mut waiting = Box::pin(turns.next(LONG));
        assert!((&mut waiting).now_or_never().is_none());
        turns.permits.resize(1);
        drop(first);
        assert!((&mut waiting).now_or_never().is_none());
        drop(second);
        assert!(waiting.now_or_never().is_some());
    }
}

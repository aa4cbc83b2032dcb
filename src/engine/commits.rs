//! Decides when the batches that were sent are committed, and with which state.
//!
//! Invariant: the checkpoint that is committed is the one that came with the last batch sent, so
//! it covers exactly the records in Kafka.

use std::time::Duration;

use super::pacing::{BatchEnd, CommitTiming, QueueShare};
use crate::model::{Checkpoint, Fault, Operation, Records, TopicId, fix};
use crate::state::Definitions;

/// Records, and the state that holds once Kafka has them.
pub(crate) struct Batch {
    pub records: Records,
    /// The topics that got a `TopicId` since the last batch, in order.
    pub new_topics: Vec<String>,
    /// The topics whose notices go to partition 0, whatever their keys.
    pub unpartitioned: Vec<TopicId>,
    pub checkpoint: Checkpoint,
    pub definitions: Definitions,
    pub ends: BatchEnd,
}

/// What a sink does next. If that fails, it aborts, calls [`Committer::failed`] and ends.
#[derive(Debug)]
pub(crate) enum CommitStep {
    /// Take the next batch, and call [`Committer::sent`]. If there is none by this moment, call
    /// [`Committer::waited`]. Without a moment, nothing is uncommitted.
    Wait(Option<Duration>),
    /// Wait until the partitions of the records so far have joined the transaction.
    AwaitEnrolment,
    /// Send what is queued, without committing it.
    Flush,
    /// Commit these with the records so far, and call [`Committer::committed`].
    Commit(Box<Checkpoint>, Definitions),
    Abort,
    End,
}

/// What has been sent and not committed.
#[derive(Debug)]
struct Uncommitted {
    began: Duration,
    checkpoint: Checkpoint,
    definitions: Definitions,
    ends: BatchEnd,
    /// It is awaited once only, or traffic to ever new partitions would put the commit off.
    has_awaited_enrolment: bool,
    /// Someone waits for it.
    is_hurried: bool,
    last: LastStep,
}

#[derive(Debug, PartialEq)]
enum LastStep {
    Sent,
    /// What arrived meanwhile shares the commit, even one that is overdue.
    AwaitedEnrolment,
    WaitedInVain,
}

/// One serves all attempts of a run. Each begins with [`Self::resume`].
#[derive(Debug, Default)]
pub(crate) struct Committer {
    timing: CommitTiming,
    uncommitted: Option<Uncommitted>,
    is_closed: bool,
    /// When the last commit stopped waiting for more.
    last_due: Option<Duration>,
    /// The last commit known to be stored.
    sequence: u64,
    /// A commit that was asked for, and when its transaction began. One that failed may have gone
    /// through all the same.
    unanswered: Option<(Checkpoint, Duration)>,
    /// How many changes this attempt, and each earlier one, has sent beyond that commit. The log
    /// gives the same changes in the same order from one checkpoint, so the counts are enough.
    sent: u64,
    sent_earlier: Vec<u64>,
    share: QueueShare,
    request_limit: Option<usize>,
}

impl Committer {
    /// Begins an attempt at the state topic's commit number `stored`. Gives the last attempt's
    /// checkpoint if its commit went through although the answer was lost. To be called again after
    /// the attempt's claim, which is a commit too.
    pub(crate) fn resume(
        &mut self,
        stored: u64,
        timing: CommitTiming,
    ) -> Result<Option<Checkpoint>, Fault> {
        let known = self.sequence;
        // The last commit may have been left hanging, and aborted since.
        if stored + 1 < known {
            return Err(Fault::unavailable(
                format!(
                    "the state topic ends at commit {stored}, although commit {known} was acknowledged"
                ),
                fix!(
                    "wait: a broker that was cut off may not know yet that it has lost the lead. If this lasts, \
                     the brokers have lost records: start again, then run `binwake verify " FILE " --repair`"
                ),
            ));
        }
        let went_through = self.unanswered.take().filter(|_| stored == known + 1);
        if stored == known + 1 {
            self.count_commit();
        } else if stored != known {
            *self = Self { sequence: stored, request_limit: self.request_limit, ..Self::default() };
        }
        self.sent_earlier.extend(Some(std::mem::take(&mut self.sent)).filter(|&sent| sent > 0));
        (self.timing, self.uncommitted, self.is_closed) = (timing, None, false);
        self.last_due = None;
        Ok(went_through.map(|(checkpoint, _)| checkpoint))
    }

    pub(crate) fn next(&mut self, now: Duration) -> CommitStep {
        let Some(open) = &mut self.uncommitted else {
            return if self.is_closed { CommitStep::End } else { CommitStep::Wait(None) };
        };
        if self.is_closed && open.ends == BatchEnd::Indivisible {
            self.uncommitted = None;
            return CommitStep::Abort;
        }
        let is_idle = open.ends == BatchEnd::Idle;
        let until = match is_idle {
            true if open.is_hurried || open.has_awaited_enrolment => open.began,
            true => self.timing.lingers_until(open.began, self.last_due, self.sent),
            false => self.timing.lull_ends(open.began, open.ends, now),
        };
        let is_due = match std::mem::replace(&mut open.last, LastStep::Sent) {
            _ if self.is_closed => true,
            LastStep::WaitedInVain if is_idle => open.has_awaited_enrolment,
            LastStep::WaitedInVain => return CommitStep::Flush,
            LastStep::AwaitedEnrolment => false,
            LastStep::Sent => now >= self.timing.deadline(open.began, open.ends),
        };
        if !is_due && is_idle && !open.has_awaited_enrolment && now >= until {
            (open.has_awaited_enrolment, open.last) = (true, LastStep::AwaitedEnrolment);
            self.last_due = Some(now);
            return CommitStep::AwaitEnrolment;
        }
        let Some(open) = self.uncommitted.take_if(|_| is_due) else {
            return CommitStep::Wait(Some(until));
        };
        self.unanswered = Some((open.checkpoint.clone(), open.began));
        CommitStep::Commit(Box::new(open.checkpoint), open.definitions)
    }

    /// A batch's records went to the producer, beginning at the moment `began`.
    pub(crate) fn sent(
        &mut self,
        began: Duration,
        checkpoint: Checkpoint,
        definitions: Definitions,
        ends: BatchEnd,
    ) {
        let Some(open) = &mut self.uncommitted else {
            let (has_awaited_enrolment, is_hurried, last) = (false, false, LastStep::Sent);
            let open = Uncommitted {
                began,
                checkpoint,
                definitions,
                ends,
                has_awaited_enrolment,
                is_hurried,
                last,
            };
            self.uncommitted = Some(open);
            return;
        };
        (open.checkpoint, open.ends, open.last) = (checkpoint, ends, LastStep::Sent);
        open.definitions.extend(definitions);
    }

    /// A wait has ended without a batch.
    pub(crate) fn waited(&mut self) {
        if let Some(open) = &mut self.uncommitted {
            open.last = LastStep::WaitedInVain;
        }
    }

    /// Has the batches so far committed without waiting for more.
    pub(crate) fn hurry(&mut self) {
        self.uncommitted.iter_mut().for_each(|open| open.is_hurried = true);
    }

    /// No more batches will come in this attempt.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }

    /// Gives the checkpoint that is stored now.
    pub(crate) fn committed(&mut self, now: Duration) -> Option<Checkpoint> {
        let (checkpoint, began) = self.unanswered.take()?;
        self.share.committed(now.saturating_sub(began), self.timing.timeout);
        self.count_commit();
        Some(checkpoint)
    }

    pub(crate) fn failed(&mut self) {
        self.share.failed();
    }

    /// The `DeliveryAttempt`, from 1, of the next record that is sent.
    #[inline]
    pub(crate) fn delivery_attempt(&mut self, operation: Operation) -> usize {
        if matches!(operation, Operation::Read | Operation::Notice) {
            return 1;
        }
        self.sent += 1;
        1 + self.sent_earlier.iter().filter(|&&reached| reached >= self.sent).count()
    }

    /// How many of the producer's `bytes` may wait for Kafka.
    pub(crate) fn queue_limit(&self, bytes: usize) -> usize {
        self.share.of(bytes)
    }

    /// The size from which records were found to be too large for the brokers, whatever the topic.
    pub(crate) fn request_limit(&self) -> Option<usize> {
        self.request_limit
    }

    /// The brokers hung up on a record of this size. Tells whether that is news to the next attempt.
    pub(crate) fn lower_request_limit(&mut self, size: usize) -> bool {
        let is_news = self.request_limit.is_none_or(|known| size < known);
        self.request_limit = if is_news { Some(size) } else { self.request_limit };
        is_news
    }

    fn count_commit(&mut self) {
        let done = std::mem::take(&mut self.sent);
        self.sent_earlier.retain(|&reached| reached > done);
        self.sent_earlier.iter_mut().for_each(|reached| *reached -= done);
        self.sequence += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{Definition, Subject};
    use BatchEnd::{Full, Idle, Indivisible, InsideTransaction};

    const MS: fn(u64) -> Duration = Duration::from_millis;
    const TIMING: CommitTiming = CommitTiming { timeout: Duration::from_secs(60), linger: None };

    fn started(timing: CommitTiming) -> Committer {
        let mut committer = Committer::default();
        assert_eq!(committer.resume(7, timing), Ok(None));
        committer
    }

    /// The batch's checkpoint is at the offset `at`, and it has a definition of its own.
    fn send(committer: &mut Committer, at: u64, ends: BatchEnd) {
        let definitions = [(Subject::Database(at.to_string()), Definition::Dropped)].into();
        committer.sent(MS(at), Checkpoint::for_tests(at), definitions, ends);
    }

    fn next(committer: &mut Committer, now: u64) -> String {
        match committer.next(MS(now)) {
            CommitStep::Wait(Some(until)) => format!("Wait until {}", until.as_millis()),
            CommitStep::Commit(checkpoint, definitions) => {
                format!("Commit {} with {}", checkpoint.position.place.offset, definitions.len())
            }
            other => format!("{other:?}"),
        }
    }

    fn attempts(committer: &mut Committer, count: usize) -> Vec<usize> {
        (0..count).map(|_| committer.delivery_attempt(Operation::Update)).collect()
    }

    fn ask_to_commit(committer: &mut Committer) {
        send(committer, 0, Full);
        assert_eq!(next(committer, 1000), "Commit 0 with 1");
    }

    #[test]
    fn what_arrives_during_the_one_enrolment_shares_the_commit() {
        let it = &mut started(TIMING);
        assert_eq!(next(it, 0), "Wait(None)");
        send(it, 10, Idle);
        assert_eq!([next(it, 10), next(it, 12)], ["AwaitEnrolment", "Wait until 10"]);
        send(it, 12, Idle);
        assert_eq!(next(it, 12), "Wait until 10");
        it.waited();
        assert_eq!(next(it, 12), "Commit 12 with 2");
        assert_eq!(it.committed(MS(15)), Some(Checkpoint::for_tests(12)));
        assert_eq!(next(it, 15), "Wait(None)");
    }

    #[test]
    fn an_enrolment_that_outlasts_the_deadline_is_followed_by_one_more_batch() {
        let it = &mut started(TIMING);
        send(it, 0, Idle);
        assert_eq!([next(it, 0), next(it, 2000)], ["AwaitEnrolment", "Wait until 0"]);
        send(it, 2000, Full);
        assert_eq!(next(it, 2000), "Commit 2000 with 2");
    }

    #[test]
    fn records_linger_as_long_as_is_asked_but_not_past_the_deadline() {
        for (linger, until) in [(30, 40), (u64::MAX, 1010)] {
            let it = &mut started(CommitTiming { linger: Some(MS(linger)), ..TIMING });
            send(it, 10, Idle);
            assert_eq!(next(it, 10), format!("Wait until {until}"));
            it.waited();
            assert_eq!(next(it, until), "AwaitEnrolment");
        }
    }

    #[test]
    fn a_commit_follows_another_the_sooner_the_more_it_carries_and_at_once_after_a_pause() {
        for (at, changes, is_hurried, wanted) in [
            (103, 0, false, "Wait until 168"),
            (103, 5, false, "Wait until 128"),
            (103, 5000, false, "Wait until 104"),
            (103, 1, true, "AwaitEnrolment"),
            (160, 1, false, "AwaitEnrolment"),
        ] {
            let it = &mut started(TIMING);
            send(it, 100, Idle);
            assert_eq!([next(it, 100), next(it, 101)], ["AwaitEnrolment", "Wait until 100"]);
            it.waited();
            assert_eq!(next(it, 101), "Commit 100 with 1");
            it.committed(MS(102));
            attempts(it, changes);
            send(it, at, Idle);
            if is_hurried {
                it.hurry();
            }
            assert_eq!(next(it, at), wanted);
        }
    }

    #[test]
    fn with_more_to_read_a_lull_only_flushes_and_the_deadline_commits() {
        for (ends, timeout, deadline) in [
            (Full, 60_000, 1000),
            (Full, 2000, 500),
            (InsideTransaction, 60_000, 5000),
            (InsideTransaction, 8000, 2000),
            (Indivisible, 60_000, 30_000),
        ] {
            let it = &mut started(CommitTiming { timeout: MS(timeout), ..TIMING });
            send(it, 0, ends);
            assert_eq!(next(it, 5), "Wait until 105");
            it.waited();
            assert_eq!(next(it, 105), "Flush");
            assert_eq!(next(it, deadline - 1), format!("Wait until {deadline}"));
            send(it, deadline, ends);
            assert_eq!(next(it, deadline), format!("Commit {deadline} with 2"));
        }
    }

    #[test]
    fn at_the_end_all_is_committed_unless_no_checkpoint_covers_it() {
        for (ends, wanted) in [(InsideTransaction, "Commit 0 with 1"), (Indivisible, "Abort")] {
            let it = &mut started(TIMING);
            send(it, 0, ends);
            it.close();
            assert_eq!([next(it, 0), next(it, 0)], [wanted, "End"]);
        }
    }

    #[test]
    fn only_changes_sent_before_count_up() {
        let it = &mut started(TIMING);
        assert_eq!(attempts(it, 3), [1, 1, 1]);
        it.resume(7, TIMING).unwrap();
        assert_eq!(attempts(it, 1), [2]);
        it.resume(7, TIMING).unwrap();
        assert_eq!([Operation::Read, Operation::Notice].map(|op| it.delivery_attempt(op)), [1, 1]);
        assert_eq!(attempts(it, 2), [3, 2]);
        ask_to_commit(it);
        it.committed(MS(1000));
        assert_eq!(attempts(it, 2), [2, 1]);
    }

    #[test]
    fn the_stored_number_tells_what_became_of_a_commit_without_an_answer() {
        for (stored, went_through, attempt) in [(8, true, 1), (7, false, 2), (6, false, 1)] {
            let it = &mut started(TIMING);
            attempts(it, 3);
            ask_to_commit(it);
            it.failed();
            assert_eq!(
                it.resume(stored, TIMING),
                Ok(went_through.then(|| Checkpoint::for_tests(0)))
            );
            assert_eq!((attempts(it, 1), next(it, 0)), (vec![attempt], "Wait(None)".into()));
        }
    }

    #[test]
    fn a_claim_after_a_lost_commit_does_not_pass_for_it() {
        let it = &mut started(TIMING);
        attempts(it, 2);
        ask_to_commit(it);
        it.failed();
        assert_eq!([7, 8].map(|stored| it.resume(stored, TIMING)), [Ok(None), Ok(None)]);
        assert_eq!(attempts(it, 3), [2, 2, 1]);
    }

    #[test]
    fn a_state_that_has_gone_back_by_two_commits_is_not_taken() {
        let fault = started(TIMING).resume(5, TIMING).unwrap_err();
        assert!(fault.what.contains("ends at commit 5, although commit 7"), "{fault}");
    }

    #[test]
    fn a_failure_leaves_the_next_attempt_a_shorter_queue_and_the_lowest_request_limit() {
        let it = &mut started(TIMING);
        assert_eq!(
            [900, 900, 800, 850].map(|n| it.lower_request_limit(n)),
            [true, false, true, false]
        );
        it.failed();
        it.resume(7, TIMING).unwrap();
        assert_eq!((it.queue_limit(64), it.request_limit()), (8, Some(800)));
    }
}

//! What one attempt leaves for the next, and whether there is a next.
//!
//! There is one way to recover. Whatever fails, the attempt is dropped whole, and the next one
//! starts from the stored checkpoint, as after a crash. The binlog is the retry buffer.

use std::rc::Rc;
use std::time::Duration;

use super::pacing;
use super::settings::{Ended, RunSettings};
use crate::model::{Cause, Fault, Place, Position, Symptom};
use crate::state::Owner;

const GIVE_UP: &str = "[retry] give_up_after";
const BOUNDED_PATIENCE: Duration = Duration::from_secs(600);
/// A copy that has fenced us gets this long to write its claim before we look for one.
const CLAIM_TIME: Duration = Duration::from_millis(500);
/// One that is slower is fenced back and tries again. So that it gets through, each fence that
/// follows the last within this time gives it so many times as long, up to `[kafka] timeout`.
const FENCED_AGAIN: (Duration, u32) = (Duration::from_secs(120), 4);
/// An outage that lasts is mentioned again this often.
const REMINDER: Duration = Duration::from_secs(60);
/// So many evictions within this time are a fight over one identity.
const EVICTIONS: (usize, Duration) = (3, Duration::from_secs(60));

pub(crate) struct History {
    pub(super) settings: Rc<RunSettings>,
    pub(super) owner: Owner,
    pub(super) source_has_answered: bool,
    /// Absent until it was asked.
    pub(super) sink_has_answered: Option<bool>,
    /// Then both sides have let this run in.
    pub(super) has_claimed: bool,
    /// In the last attempt both servers answered and there was nothing to do, which ends an outage
    /// as a commit does.
    pub(super) was_idle: bool,
    /// What `--until-caught-up` waits for.
    pub(super) target: Option<Position>,
    pub(super) last_commit: Option<Position>,
    /// The last transaction whose parts were aborted for a fault in a later part.
    pub(super) withdrawn: Option<Place>,
    /// The transaction in which the last attempts failed, and how much longer to wait there.
    silence: Option<(Place, u32)>,
    evictions: Vec<(Duration, Fault)>,
    /// When it was last fenced, and how long it waited for a claim then.
    last_fence: Option<(Duration, Duration)>,
    outage: Option<Outage>,
}

/// Failures with no progress between them.
struct Outage {
    since: Duration,
    failures: u32,
    commits: u64,
    mentioned: Option<Duration>,
}

/// What the sink has done in this run.
#[derive(Default)]
pub(crate) struct Delivered {
    pub commits: u64,
    pub position: Option<Position>,
    /// Whether the schema registry has given an id.
    pub has_registered: bool,
}

pub(crate) struct Retry {
    pub fault: Fault,
    pub pause: Duration,
    /// In this outage.
    pub failures: u32,
    pub is_worth_a_warning: bool,
}

impl History {
    pub(crate) fn new(settings: Rc<RunSettings>, owner: Owner) -> Self {
        Self {
            settings,
            owner,
            source_has_answered: false,
            sink_has_answered: None,
            has_claimed: false,
            was_idle: false,
            target: None,
            last_commit: None,
            withdrawn: None,
            silence: None,
            evictions: Vec::new(),
            last_fence: None,
            outage: None,
        }
    }

    /// Gives the fault that ends the run, unless another attempt is to follow. `random` is from 0
    /// to 1.
    pub(crate) fn after_failure(
        &mut self,
        fault: Fault,
        Delivered { commits, position, has_registered }: Delivered,
        now: Duration,
        random: f64,
    ) -> Result<Retry, Fault> {
        self.last_commit = position;
        // A server and a secret's file never change at the same moment.
        let may_be_rotating = match fault.symptom {
            Some(Symptom::LoginRefused) => self.has_claimed,
            Some(Symptom::RegistryLoginRefused) => has_registered,
            _ => false,
        };
        if matches!(fault.cause, Cause::Refused | Cause::Superseded | Cause::Invalid)
            && !may_be_rotating
        {
            return Err(fault);
        }
        let is_same = |outage: &Outage| outage.commits == commits && !self.was_idle;
        let fresh = Outage { since: now, failures: 0, commits, mentioned: None };
        let mut outage = self.outage.take().filter(is_same).unwrap_or(fresh);
        outage.failures += 1;

        let longest = self.settings.config.retry.max_backoff;
        let mut pause = pacing::backoff(outage.failures, longest, random);
        if fault.cause == Cause::Fenced {
            pause += self.claim_time(now);
        }
        if let Some((setting, patience, since)) = self.patience(outage.since) {
            let waited = now - since;
            let Some(left) = patience.checked_sub(waited) else {
                let gave_up = format!("gave up after {waited:.0?} ({setting} = {patience:?})");
                let fault = fault.reworded(|what| format!("{what}\n  {gave_up}"));
                // A service may try a server again that was down at the start. A limit is final.
                let cause = if setting == GIVE_UP { Cause::Refused } else { Cause::Unavailable };
                return Err(Fault { cause, symptom: None, ..fault });
            };
            pause = pause.min(left);
        }
        let is_worth_a_warning = outage.mentioned.is_none_or(|at| now >= at + REMINDER);
        outage.mentioned = if is_worth_a_warning { Some(now) } else { outage.mentioned };
        let failures = self.outage.insert(outage).failures;
        Ok(Retry { fault, pause, failures, is_worth_a_warning })
    }

    /// A process that has yet to claim the pipeline looks for no other claim.
    fn claim_time(&mut self, now: Duration) -> Duration {
        let last = self.last_fence.filter(|(at, _)| self.has_claimed && now < *at + FENCED_AGAIN.0);
        let longer = last.map(|(_, time)| time.saturating_mul(FENCED_AGAIN.1));
        let time =
            longer.unwrap_or_default().min(self.settings.config.kafka.timeout).max(CLAIM_TIME);
        self.last_fence = Some((now, time));
        time
    }

    /// Whether the fault that ended the run is to be stored for `status` and `check`, and then
    /// whether only a run can tell if it comes again. One that was taken over has no say.
    pub(crate) fn stores(&self, fault: &Fault) -> Option<bool> {
        // `check` tests afresh what refuses a start or a login.
        (self.sink_has_answered == Some(true) && fault.cause != Cause::Superseded)
            .then(|| self.has_claimed && !fault.is(Symptom::RegistryLoginRefused))
    }

    /// `unfinished` is the start of the transaction that was being read.
    pub(super) fn note_stream(
        &mut self,
        fault: Option<&Fault>,
        unfinished: Option<Place>,
        now: Duration,
    ) {
        self.silence = unfinished.map(|place| match self.silence.take() {
            Some((last, factor)) if last == place => (place, (factor * 2).min(64)),
            _ => (place, 1),
        });
        if let Some(fault) = fault.filter(|fault| fault.cause == Cause::Evicted) {
            self.evictions.retain(|&(at, _)| now < at + EVICTIONS.1);
            self.evictions.push((now, fault.clone()));
        }
    }

    /// The server is silent while it reads an event, and one may be a gigabyte on a slow disk.
    pub(super) fn silence_factor(&self) -> u32 {
        self.silence.as_ref().map_or(1, |(_, factor)| *factor)
    }

    /// The pipeline is still ours, so whoever evicted us is not a copy that Kafka knows of, and
    /// reconnecting evicts that reader in turn. MySQL evicts by UUID, so there it may have been a
    /// copy that is gone by now; on MariaDB it may be any reader with our id.
    pub(super) fn refuse_a_fight(&self, is_mariadb: bool) -> Result<(), Fault> {
        let limit = if is_mariadb { 1 } else { EVICTIONS.0 };
        let Some((_, fault)) = self.evictions.get(limit - 1) else { return Ok(()) };
        let rival =
            format!("another reader has server_id {}", self.settings.config.mysql.server_id);
        Err(Fault { cause: Cause::Refused, ..fault.clone() }.within(rival))
    }

    /// The setting that limits retries, its value, and when its time began. An address that has
    /// never answered is more likely wrong than down.
    fn patience(&self, outage_began: Duration) -> Option<(&'static str, Duration, Duration)> {
        let config = &self.settings.config;
        if !self.source_has_answered {
            return Some(("[mysql] connect_for", config.mysql.connect_for, Duration::ZERO));
        }
        if self.sink_has_answered == Some(false) {
            return Some(("[kafka] connect_for", config.kafka.connect_for, Duration::ZERO));
        }
        let bounded = self.settings.is_bounded().then_some(BOUNDED_PATIENCE);
        Some((GIVE_UP, config.retry.give_up_after.or(bounded)?, outage_began))
    }
}

impl Retry {
    /// The run's outcome if it is interrupted during the pause.
    pub(crate) fn interrupted(self, by: Ended) -> Result<Ended, Fault> {
        if by != Ended::Stopped {
            return Err(self.fault.within("--max-duration ran out during a failure"));
        }
        let what = self.fault.headline();
        tracing::warn!(
            "stopped during a failure; the next start goes on from the checkpoint: {what}"
        );
        Ok(by)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Bounds;

    fn history(sections: &str) -> History {
        let settings = RunSettings::new(crate::tests::pipeline(sections), Bounds::default());
        History::new(Rc::new(settings), Owner { token: "t".into(), process: "p".into() })
    }

    fn fail(
        history: &mut History,
        fault: Fault,
        commits: u64,
        second: u64,
    ) -> Result<Retry, Fault> {
        let delivered = Delivered { commits, ..Delivered::default() };
        history.after_failure(fault, delivered, Duration::from_secs(second), 1.0)
    }

    fn down() -> Fault {
        Fault::unavailable("down", "")
    }

    #[test]
    fn a_side_is_given_up_by_its_own_setting_and_only_if_it_has_never_answered() {
        for (source, sink, setting) in [
            (false, None, Some("[mysql] connect_for")),
            (true, Some(false), Some("[kafka] connect_for")),
            (true, None, None),
            (true, Some(true), None),
        ] {
            let mut history = history("");
            (history.source_has_answered, history.sink_has_answered) = (source, sink);
            assert!(fail(&mut history, down(), 0, 1).is_ok());
            let last = fail(&mut history, down(), 0, 86_400).err();
            assert_eq!(last.is_some(), setting.is_some());
            assert!(last.zip(setting).is_none_or(|(fault, setting)| fault.what.contains(setting)));
        }
    }

    #[test]
    fn a_commit_ends_an_outage_and_its_limit() {
        let mut history = history("retry.give_up_after = '10s'");
        (history.source_has_answered, history.sink_has_answered) = (true, Some(true));
        let mut failures = |commits, second| {
            fail(&mut history, down(), commits, second).map(|it| it.failures).map_err(|it| it.cause)
        };
        assert_eq!([failures(0, 0), failures(0, 9), failures(1, 18)], [Ok(1), Ok(2), Ok(1)]);
        assert_eq!([failures(1, 27), failures(1, 29)], [Ok(2), Err(Cause::Refused)]);
    }

    #[test]
    fn a_copy_that_keeps_being_fenced_leaves_the_other_ever_more_time_for_its_claim() {
        let mut history = History { has_claimed: true, ..history("kafka.timeout = '20s'") };
        (history.source_has_answered, history.sink_has_answered) = (true, Some(true));
        let pauses = [0, 3, 9, 30, 60, 200].map(|second| {
            let retry = fail(&mut history, Fault::new(Cause::Fenced, "", ""), second, second);
            retry.unwrap().pause.as_secs()
        });
        assert_eq!(pauses, [0, 2, 8, 20, 20, 0]);
    }

    #[test]
    fn a_refused_login_is_tried_again_only_once_it_has_worked() {
        for has_claimed in [false, true] {
            let mut history = History { has_claimed, ..history("") };
            let refused = Fault::refused("denied", "");
            assert!(fail(&mut history, refused.clone(), 0, 0).is_err());
            let retry = fail(&mut history, refused.with(Symptom::LoginRefused), 0, 0);
            assert_eq!(retry.is_ok(), has_claimed);
        }
    }
}

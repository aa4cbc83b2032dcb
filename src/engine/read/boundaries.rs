//! Decides where a table's next chunks end.
//!
//! Any key within a range may end its chunk, since a chunk's query has a limit of its own. So all of
//! this decides only how full chunks are. Integers that are evenly spaced are reckoned. Other keys
//! are asked for, which makes the server pass over the rows twice, and a distant server is asked for
//! those of many chunks at once and ahead of time.

use std::collections::{HashMap, VecDeque};

use crate::model::{KeyLiterals, KeyRange};

/// Keys that are asked for ahead lie so many times closer than a chunk needs, because chunks may
/// shrink or grow until then.
const STEPS: usize = 8;

#[derive(Default)]
pub(crate) struct Boundaries {
    /// By the key at which their range ends.
    known: HashMap<KeyLiterals, Known>,
    /// How far apart the last chunk's keys were, and how far the next one's are taken to be.
    last_spacing: Option<f64>,
    spacing: Option<f64>,
}

/// The keys that follow `after`, in the server's order.
#[derive(Default)]
struct Known {
    after: Option<KeyLiterals>,
    /// Each with the most rows from the one before it.
    keys: VecDeque<(KeyLiterals, usize)>,
    is_asked: bool,
}

/// For the key of every `step`th row of the range, up to `count` keys.
pub(crate) struct KeysWanted {
    pub range: KeyRange,
    pub step: usize,
    pub count: usize,
}

impl Boundaries {
    /// How far the integer key of a chunk of so many rows may be from the last one's.
    pub(crate) fn width(&self, rows: usize) -> Option<i128> {
        self.spacing.map(|spacing| (spacing * rows as f64) as i128)
    }

    /// `may_widen` says that the chunk had every row that its query passed over.
    pub(crate) fn note_spacing(&mut self, spacing: Option<f64>, may_widen: bool) {
        self.spacing = match (spacing, std::mem::replace(&mut self.last_spacing, spacing)) {
            (Some(now), Some(before)) if may_widen && (now / before - 1.0).abs() < 0.1 => {
                Some((now * 0.9).max(1.0))
            }
            (Some(now), _) if now <= 2.0 => Some(1.0),
            _ => None,
        };
    }

    /// Where the first chunk of `range` ends, unless that has to wait for an answer; and what to ask,
    /// so that the ends of `ahead` more chunks are known in time.
    pub(crate) fn next(
        &mut self,
        range: &KeyRange,
        (rows, ahead): (usize, usize),
        reckoned: Option<KeyLiterals>,
    ) -> (Option<KeyLiterals>, Option<KeysWanted>) {
        let known = self.known.entry(range.until.clone()).or_default();
        if known.after != range.after || known.keys.front().is_some_and(|&(_, step)| step > rows) {
            if known.is_asked {
                return (reckoned, None);
            }
            *known = Known { after: range.after.clone(), ..Known::default() };
        }
        let is_whole = known.keys.back().is_some_and(|(key, _)| *key == range.until);
        let is_enough = is_whole || known.rows() >= rows || reckoned.is_some();
        let end = is_enough.then(|| known.take(rows)).flatten();
        let is_short = end.is_none() || known.rows() < 2 * ahead * rows;
        let wanted = (is_short && !is_whole && !known.is_asked && reckoned.is_none()).then(|| {
            let after = known.keys.back().map(|(key, _)| key).or(known.after.as_ref()).cloned();
            let step = if ahead == 0 { rows } else { rows.div_ceil(STEPS) };
            let count = rows.div_ceil(step) * (1 + 2 * ahead);
            KeysWanted { range: KeyRange { after, until: range.until.clone() }, step, count }
        });
        known.is_asked |= wanted.is_some();
        if known.keys.is_empty() && !known.is_asked {
            self.known.remove(&range.until);
        }
        (end.or(reckoned), wanted)
    }

    /// Takes the answer, or `None` if there will be none.
    pub(crate) fn answer(&mut self, wanted: &KeysWanted, keys: Option<Vec<KeyLiterals>>) {
        let until = &wanted.range.until;
        let Some(known) = self.known.get_mut(until) else { return };
        known.is_asked = false;
        let Some(mut keys) = keys else { return };
        if keys.len() < wanted.count && keys.last() != Some(until) {
            keys.push(until.clone());
        }
        known.keys.extend(keys.into_iter().map(|key| (key, wanted.step)));
    }
}

impl Known {
    fn rows(&self) -> usize {
        self.keys.iter().map(|(_, rows)| rows).sum()
    }

    fn take(&mut self, mut rows: usize) -> Option<KeyLiterals> {
        let mut end = None;
        while let Some((key, step)) = self.keys.pop_front_if(|(_, step)| *step <= rows) {
            (end, rows) = (Some(key), rows - step);
        }
        end.inspect(|end| self.after = Some(end.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAST: usize = 10_000;

    fn key(number: usize) -> KeyLiterals {
        vec![number.to_string()]
    }

    fn number(key: Option<&KeyLiterals>) -> usize {
        key.map_or(0, |key| key[0].parse().unwrap())
    }

    /// Of the keys from 1. An answer comes after `delay` chunks, or when one waits for it. Gives how
    /// many chunks, questions and waits there were.
    fn walk(ahead: usize, delay: usize, rows_of: impl Fn(usize) -> usize) -> [usize; 3] {
        let (mut boundaries, mut range) =
            (Boundaries::default(), KeyRange { after: None, until: key(LAST) });
        let ([mut chunks, mut questions, mut waits], mut asked) = ([0; 3], None);
        while range.after.as_ref() != Some(&range.until) {
            let (after, rows) = (number(range.after.as_ref()), rows_of(chunks));
            let (end, wanted) = boundaries.next(&range, (rows, ahead), None);
            if let Some(wanted) = wanted {
                assert!(asked.replace((wanted, chunks + delay)).is_none());
                questions += 1;
            }
            assert!(end.is_some() || asked.is_some(), "it would wait for ever");
            if let Some((wanted, _)) = asked.take_if(|(_, due)| end.is_none() || *due <= chunks) {
                let keys = (number(wanted.range.after.as_ref())..=LAST).step_by(wanted.step);
                boundaries
                    .answer(&wanted, Some(keys.skip(1).take(wanted.count).map(key).collect()));
            }
            waits += usize::from(end.is_none());
            if end.is_some() {
                assert!((after + 1..=after + rows).contains(&number(end.as_ref())));
                (range.after, chunks) = (end, chunks + 1);
            }
        }
        assert!(boundaries.known.is_empty());
        [chunks, questions, waits]
    }

    #[test]
    fn chunks_are_full_and_never_too_large_and_a_distant_server_is_waited_for_once() {
        assert_eq!(walk(0, 0, |_| 80), [125, 125, 125]);
        assert_eq!(walk(10, 15, |_| 80), [125, 6, 1]);
        let [chunks, ..] = walk(10, 15, |chunk| [80, 75, 3, 200][chunk / 7 % 4]);
        assert!(chunks < 150, "{chunks}");
    }

    #[test]
    fn only_keys_that_are_close_or_evenly_spaced_are_reckoned() {
        let mut boundaries = Boundaries::default();
        for (spacing, may_widen, width) in [
            (1.5, true, Some(100)),
            (10.0, true, None),
            (10.0, true, Some(900)),
            (10.0, false, None),
            (f64::INFINITY, true, None),
            (f64::INFINITY, true, None),
        ] {
            boundaries.note_spacing(Some(spacing), may_widen);
            assert_eq!(boundaries.width(100), width, "{spacing}");
        }
    }
}

//! Where a table's columns came from, so that a record written before an ALTER can still be read.
//!
//! Records and alterations are both dated by the clock of the pipeline that met them in the log.
//! Unlike a binlog position, that order survives a failover.
//!
//! This is stored in the state topic: a new field needs a default, and no name changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Beyond so many, the oldest alterations are merged.
const MOST_ALTERATIONS: usize = 64;

/// What became a column in one alteration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ValueSource {
    /// This column, with every value as it was.
    Kept(String),
    /// This column. A value may have been cut to fit; one that was not is written as before.
    Fitted(String),
    New,
}

/// By the columns' new names. A column that is not here is as it was.
pub(crate) type ValueSources = BTreeMap<String, ValueSource>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct DatedSources {
    /// In microseconds since 1970.
    at: u64,
    origins: ValueSources,
}

/// The time from one alteration to the next, named by its beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Era(u64);

/// A column as an earlier era knew it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ancestor<'a> {
    pub name: &'a str,
    /// Whether its values are sure to be the same.
    pub is_exact: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lineage {
    /// Oldest first.
    alterations: Vec<DatedSources>,
}

impl Lineage {
    pub(crate) fn era_at(&self, micros: u64) -> Era {
        Era(self.alterations.iter().rfind(|step| step.at <= micros).map_or(0, |step| step.at))
    }

    pub(crate) fn present(&self) -> Era {
        self.era_at(u64::MAX)
    }

    /// `None` if records of the `earlier` era say nothing about this column of the `later` one.
    pub(crate) fn trace<'a>(
        &'a self,
        column: &'a str,
        later: Era,
        earlier: Era,
    ) -> Option<Ancestor<'a>> {
        let between =
            self.alterations.iter().filter(|step| (earlier.0 + 1..=later.0).contains(&step.at));
        between.rev().try_fold(Ancestor { name: column, is_exact: true }, |found, step| match step
            .origins
            .get(found.name)
        {
            None => Some(found),
            Some(ValueSource::Kept(name)) => Some(Ancestor { name, ..found }),
            Some(ValueSource::Fitted(name)) => Some(Ancestor { name, is_exact: false }),
            Some(ValueSource::New) => None,
        })
    }

    /// Whether a column has had its name and its values since that era.
    pub(crate) fn keeps(&self, column: &str, since: Era) -> bool {
        self.trace(column, self.present(), since) == Some(Ancestor { name: column, is_exact: true })
    }

    /// The same history under the names that records give the columns.
    pub(crate) fn respelled(&self, spell: impl Fn(&str) -> String) -> Self {
        let origin = |(name, origin): (&String, &ValueSource)| {
            let origin = match origin {
                ValueSource::Kept(old) => ValueSource::Kept(spell(old)),
                ValueSource::Fitted(old) => ValueSource::Fitted(spell(old)),
                ValueSource::New => ValueSource::New,
            };
            (spell(name), origin)
        };
        let step = |step: &DatedSources| DatedSources {
            at: step.at,
            origins: step.origins.iter().map(origin).collect(),
        };
        Self { alterations: self.alterations.iter().map(step).collect() }
    }

    pub(crate) fn add(
        &mut self,
        now: u64,
        origins: ValueSources,
        is_column: impl Fn(&str) -> bool,
    ) {
        let at = now.max(self.present().0.saturating_add(1));
        self.alterations.push(DatedSources { at, origins });
        if self.alterations.len() <= MOST_ALTERATIONS {
            return;
        }
        // A record from between the two can no longer be told from an older one.
        let oldest = self.alterations.remove(0);
        let Some((merged, later)) = self.alterations.split_first_mut() else { return };
        let is_source = |name: &str| {
            let mut origins = later.iter().flat_map(|step| step.origins.values());
            origins.any(
                |origin| matches!(origin, ValueSource::Kept(old) | ValueSource::Fitted(old) if old == name),
            )
        };
        let names =
            oldest.origins.into_keys().chain(std::mem::take(&mut merged.origins).into_keys());
        let names = names.filter(|name| is_column(name) || is_source(name));
        merged.origins = names.map(|name| (name, ValueSource::New)).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(lineage: &mut Lineage, now: u64, origins: &[(&str, ValueSource)]) {
        let origins = origins.iter().map(|(name, origin)| (name.to_string(), origin.clone()));
        lineage.add(now, origins.collect(), |name| name.len() == 1);
    }

    fn trace<'a>(lineage: &'a Lineage, column: &'a str, written: u64) -> Option<(&'a str, bool)> {
        let found = lineage.trace(column, lineage.present(), lineage.era_at(written));
        found.map(|ancestor| (ancestor.name, ancestor.is_exact))
    }

    #[test]
    fn a_column_is_traced_through_the_alterations_after_a_record() {
        let mut lineage = Lineage::default();
        add(
            &mut lineage,
            10,
            &[("a", ValueSource::Kept("b".into())), ("b", ValueSource::Kept("a".into()))],
        );
        add(&mut lineage, 20, &[("c", ValueSource::Fitted("a".into())), ("a", ValueSource::New)]);
        assert_eq!(trace(&lineage, "c", 5), Some(("b", false)));
        assert_eq!(trace(&lineage, "c", 15), Some(("a", false)));
        assert_eq!(trace(&lineage, "c", 25), Some(("c", true)));
        assert_eq!(trace(&lineage, "b", 5), Some(("a", true)));
        assert_eq!(trace(&lineage, "a", 15), None);
    }

    #[test]
    fn endless_alterations_take_bounded_room_and_claim_nothing_false() {
        let mut lineage = Lineage::default();
        add(&mut lineage, 10, &[("a", ValueSource::Kept("b".into()))]);
        for number in 0..1000 {
            add(&mut lineage, 0, &[(&format!("gone{number}"), ValueSource::New)]);
        }
        let names: usize = lineage.alterations.iter().map(|step| step.origins.len()).sum();
        assert_eq!(names, MOST_ALTERATIONS);
        assert_eq!((trace(&lineage, "a", 5), trace(&lineage, "z", 5)), (None, Some(("z", true))));
    }
}

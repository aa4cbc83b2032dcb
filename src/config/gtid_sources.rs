//! The servers whose changes give records, by what their GTIDs begin with.

use super::pattern::Pattern;
use super::reader::KeyReader;
use crate::model::Fault;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GtidSources {
    /// Empty for all.
    included: Vec<Pattern<1>>,
    excluded: Vec<Pattern<1>>,
}

impl GtidSources {
    pub(super) fn read(file: &KeyReader) -> Result<Self, Fault> {
        let pattern = |text: &str| match text.starts_with('/') || !text.contains([':', '.']) {
            true => Pattern::parse(text),
            false => Err("write a server's UUID, without the numbers of transactions".into()),
        };
        Ok(Self {
            included: file.restriction("capture.gtid_sources", pattern)?,
            excluded: file.list("capture.exclude_gtid_sources", pattern)?,
        })
    }

    #[inline]
    pub(crate) fn admits_all(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    pub(crate) fn admits(&self, source: &str) -> bool {
        let is_in = |patterns: &[Pattern<1>]| patterns.iter().any(|it| it.matches([source], true));
        (self.included.is_empty() || is_in(&self.included)) && !is_in(&self.excluded)
    }

    /// `gtid` is as the server spells it. A transaction without one is from no known server.
    #[inline]
    pub(crate) fn leaves_out(&self, gtid: &str) -> bool {
        let source = || gtid.split_once(':').or_else(|| gtid.rsplit_once('-'));
        !self.admits_all() && source().is_some_and(|(source, _)| !self.admits(source))
    }
}

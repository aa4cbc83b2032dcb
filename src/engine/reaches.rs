//! What the server has said of where statements lead, since the last DDL or grant.

use std::hash::Hash;

use foldhash::HashMap;

use super::action::SourceQuestion as Ask;
use super::context::Context;
use crate::model::{Fault, Place, TableName};

/// Every pipeline sees the statements of all databases.
const MOST_REMEMBERED: usize = 256;

#[derive(Default)]
pub(super) struct Reaches {
    lacks_triggers: HashMap<TableName, bool>,
    by_qualifiers: HashMap<Vec<String>, Option<Vec<String>>>,
}

impl Reaches {
    pub(super) async fn lacks_triggers(
        &mut self,
        cx: &Context,
        name: TableName,
        place: &Place,
    ) -> Result<bool, Fault> {
        let ask = cx.source(|reply| Ask::LacksTriggers(name.clone(), place.clone(), reply));
        remembered(&mut self.lacks_triggers, &name, ask).await
    }

    /// `None` is any.
    pub(super) async fn databases(
        &mut self,
        cx: &Context,
        qualifiers: Vec<String>,
        place: &Place,
    ) -> Result<Option<Vec<String>>, Fault> {
        let ask = cx.source(|reply| Ask::Reach(qualifiers.clone(), place.clone(), reply));
        remembered(&mut self.by_qualifiers, &qualifiers, ask).await
    }
}

async fn remembered<Q: Clone + Eq + Hash, A: Clone>(
    known: &mut HashMap<Q, A>,
    question: &Q,
    ask: impl Future<Output = Result<A, Fault>>,
) -> Result<A, Fault> {
    if let Some(answer) = known.get(question) {
        return Ok(answer.clone());
    } else if known.len() >= MOST_REMEMBERED {
        known.clear();
    }
    ask.await.inspect(|answer| _ = known.insert(question.clone(), answer.clone()))
}

//! Keeps the answers to what every subscriber asks about one statement, so that only one does ask.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::model::{Fault, Place, TableName};

/// A pipeline that lags by more questions asks for itself.
const KEPT: usize = 256;

#[derive(Default)]
pub(crate) struct Answers {
    pub lacks_triggers: Recent<TableName, bool>,
    pub reach: Recent<Vec<String>, Option<Vec<String>>>,
}

type Asked<Q, A> = (Q, Place, Arc<OnceCell<A>>);

pub(crate) struct Recent<Q, A>(Mutex<VecDeque<Asked<Q, A>>>);

impl<Q, A> Default for Recent<Q, A> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Q: Clone + PartialEq, A: Clone> Recent<Q, A> {
    /// A fault is not kept: the next pipeline asks again.
    pub(crate) async fn get_or_ask(
        &self,
        (question, place): (&Q, &Place),
        ask: impl Future<Output = Result<A, Fault>>,
    ) -> Result<A, Fault> {
        self.cell(question, place).get_or_try_init(|| ask).await.cloned()
    }

    fn cell(&self, question: &Q, place: &Place) -> Arc<OnceCell<A>> {
        let mut all = self.0.lock();
        if let Some((.., cell)) = all.iter().rfind(|it| (&it.0, &it.1) == (question, place)) {
            return Arc::clone(cell);
        }
        let (cell, surplus) = (Arc::default(), all.len().saturating_sub(KEPT - 1));
        all.drain(..surplus);
        all.push_back((question.clone(), place.clone(), Arc::clone(&cell)));
        cell
    }
}

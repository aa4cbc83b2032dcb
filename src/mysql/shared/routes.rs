//! Which subscribers may have an interest in a table. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::TableName;

/// A later subscriber has a higher one.
pub(super) type SubscriberId = u64;
/// A table's names as its table maps spell them, with a zero between them.
pub(super) type Spelling = Arc<[u8]>;
/// True of each table that a pipeline may have an interest in. It never changes.
pub(super) type Scope = Box<dyn Fn(&TableName) -> bool + Send>;

/// Tables come and go, and a route can always be worked out again.
const MOST_ROUTES: usize = 100_000;

#[derive(Default)]
pub(super) struct Routes {
    scopes: BTreeMap<SubscriberId, Scope>,
    by_spelling: HashMap<Spelling, Route>,
    next_id: SubscriberId,
}

pub(super) struct Route {
    pub spelling: Spelling,
    /// Some may have left since.
    pub subscribers: Vec<SubscriberId>,
    /// The scopes from this one on are yet to be asked.
    unasked: SubscriberId,
}

impl Routes {
    pub(super) fn add(&mut self, scope: Scope) -> SubscriberId {
        self.scopes.insert(self.next_id, scope);
        self.next_id += 1;
        self.next_id - 1
    }

    pub(super) fn remove(&mut self, id: SubscriberId) {
        self.scopes.remove(&id);
    }

    pub(super) fn of(&mut self, spelling: &[u8]) -> &Route {
        if self.by_spelling.get(spelling).is_none_or(|route| route.unasked < self.next_id) {
            self.work_out(spelling.into());
        }
        &self.by_spelling[spelling]
    }

    #[cold]
    fn work_out(&mut self, spelling: Spelling) {
        if self.by_spelling.len() >= MOST_ROUTES {
            self.by_spelling.clear();
        }
        let name = name_in(&spelling);
        let new = Route { spelling: Arc::clone(&spelling), subscribers: Vec::new(), unasked: 0 };
        let route = self.by_spelling.entry(spelling).or_insert(new);
        route.subscribers.retain(|id| self.scopes.contains_key(id));
        let interested = self.scopes.range(route.unasked..).filter(|(_, scope)| scope(&name));
        route.subscribers.extend(interested.map(|(id, _)| id));
        route.unasked = self.next_id;
    }
}

pub(super) fn name_in(spelling: &[u8]) -> TableName {
    let mut names = spelling.splitn(2, |&byte| byte == 0);
    TableName::from_bytes(names.next().unwrap_or_default(), names.next().unwrap_or_default())
}

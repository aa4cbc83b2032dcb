//! What the pipelines of a process share for as long as any of them holds it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub(crate) struct WeakSet<T>(Mutex<Vec<Weak<T>>>);

impl<T> WeakSet<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Others wait while one is made, so that two who ask at once get the same.
    pub(crate) fn find_or_make<E>(
        &self,
        is_it: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<Arc<T>, E>,
    ) -> Result<Arc<T>, E> {
        let mut all = self.0.lock();
        all.retain(|it| it.strong_count() > 0);
        let found = all.iter().filter_map(Weak::upgrade).find(|it| is_it(it));
        found.map_or_else(|| make().inspect(|made| all.push(Arc::downgrade(made))), Ok)
    }
}

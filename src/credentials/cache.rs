//! Keeps a credential for half of its life.
//!
//! The other half is the time that its issuer may be down unnoticed, and it keeps sessions, which
//! end with their credential, from being short.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::model::Fault;

/// Between two attempts to renew a credential that is still good.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Cache<K, V>(Mutex<Vec<(K, Arc<CacheSlot<V>>)>>);

struct CacheSlot<V> {
    kept: Mutex<Option<Kept<V>>>,
    /// One thread fetches. The others wait for it only if they have nothing to use.
    fetching: Mutex<()>,
}

#[derive(Clone)]
struct Kept<V> {
    value: V,
    renew_at: SystemTime,
    ends: SystemTime,
}

impl<V: Clone> CacheSlot<V> {
    fn valid(&self, now: SystemTime) -> Option<Kept<V>> {
        self.kept.lock().clone().filter(|kept| now < kept.ends)
    }
}

impl<K: Clone + PartialEq, V: Clone> Cache<K, V> {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// `fetch` gives a new credential, and its end.
    pub(super) fn get(
        &self,
        key: &K,
        clock: impl Fn() -> SystemTime,
        fetch: impl FnOnce() -> Result<(V, SystemTime), Fault>,
    ) -> Result<V, Fault> {
        let slot = self.slot(key, clock());
        let _fetching = match (slot.fetching.try_lock(), slot.valid(clock())) {
            (Some(turn), _) => turn,
            (None, Some(kept)) => return Ok(kept.value),
            (None, None) => slot.fetching.lock(),
        };
        if let Some(kept) = slot.valid(clock()).filter(|kept| clock() < kept.renew_at) {
            return Ok(kept.value);
        }
        let (fetched, now) = (fetch(), clock());
        let left = |ends: SystemTime| ends.duration_since(now).unwrap_or_default();
        let kept = match (fetched, slot.valid(now)) {
            (Ok((value, ends)), _) => Kept { value, renew_at: now + left(ends) / 2, ends },
            (Err(fault), None) => return Err(fault),
            (Err(fault), Some(kept)) => {
                let left = left(kept.ends);
                tracing::warn!("{}. The last one is good for {} s", fault.what, left.as_secs());
                Kept { renew_at: now + LONGEST_PAUSE.min(left / 4), ..kept }
            }
        };
        Ok(slot.kept.lock().insert(kept).value.clone())
    }

    pub(super) fn forget(&self, key: &K) {
        self.0.lock().retain(|(other, _)| other != key);
    }

    fn slot(&self, key: &K, now: SystemTime) -> Arc<CacheSlot<V>> {
        let mut slots = self.0.lock();
        if let Some((_, slot)) = slots.iter().find(|(other, _)| other == key) {
            return Arc::clone(slot);
        }
        // A rotated secret is a new key, and leaves the old one behind.
        slots.retain(|(_, slot)| Arc::strong_count(slot) > 1 || slot.valid(now).is_some());
        let slot = Arc::new(CacheSlot { kept: Mutex::new(None), fetching: Mutex::new(()) });
        slots.push((key.clone(), Arc::clone(&slot)));
        slot
    }
}

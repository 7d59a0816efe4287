use std::collections::{BTreeMap, BTreeSet};

/// At most one deadline for each key.
pub struct Timers<K> {
    by_key: BTreeMap<K, u64>,
    by_deadline: BTreeSet<(u64, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_deadline: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    pub fn set(&mut self, key: K, deadline_ms: u64) {
        match self.by_key.insert(key.clone(), deadline_ms) {
            Some(old_ms) if old_ms == deadline_ms => return,
            Some(old_ms) => drop(self.by_deadline.remove(&(old_ms, key.clone()))),
            None => {}
        }
        self.by_deadline.insert((deadline_ms, key));
    }

    pub fn set_if_absent(&mut self, key: K, deadline_ms: u64) {
        if !self.by_key.contains_key(&key) {
            self.set(key, deadline_ms);
        }
    }

    pub fn cancel(&mut self, key: K) {
        if let Some(deadline_ms) = self.by_key.remove(&key) {
            self.by_deadline.remove(&(deadline_ms, key));
        }
    }

    pub fn next_ms(&self) -> Option<u64> {
        self.by_deadline.first().map(|(deadline_ms, _)| *deadline_ms)
    }

    pub fn pop_due(&mut self, now_ms: u64) -> Option<K> {
        self.next_ms().filter(|deadline_ms| *deadline_ms <= now_ms)?;
        let (_, key) = self.by_deadline.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}

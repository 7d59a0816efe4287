//! Values that transactions have written, and that count only once their transaction commits.
//!
//! Of two values for one key, the one that is later in the log wins, whichever commits last. Compaction keeps that one.

use std::collections::BTreeMap;

use taffrail_protocol::batch::Verdict;

/// For each key, the values with their producer ids, in the order of the log. No list is empty.
pub(crate) struct Pending<K, V>(BTreeMap<K, Vec<(i64, V)>>);

impl<K, V> Default for Pending<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone, V> Pending<K, V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, key: &K) -> bool {
        self.0.contains_key(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, i64, &V)> {
        self.0
            .iter()
            .flat_map(|(key, values)| values.iter().map(move |(producer_id, value)| (key, *producer_id, value)))
    }

    pub fn write(&mut self, key: K, producer_id: i64, value: V) {
        let values = self.0.entry(key).or_default();
        values.retain(|(writer, _)| *writer != producer_id);
        values.push((producer_id, value));
    }

    /// For a key that is written or deleted outside any transaction. Says whether it had values.
    pub fn supersede(&mut self, key: &K) -> bool {
        self.0.remove(key).is_some()
    }

    /// Ends a producer's transaction, and returns the values that now count.
    pub fn end(&mut self, producer_id: i64, verdict: Verdict) -> Vec<(K, V)> {
        let mut committed = Vec::new();
        self.0.retain(|key, values| {
            if let Some(position) = values.iter().position(|(writer, _)| *writer == producer_id) {
                let (_, value) = values.remove(position);
                if verdict == Verdict::Commit {
                    values.drain(..position);
                    committed.push((key.clone(), value));
                }
            }
            !values.is_empty()
        });
        committed
    }
}

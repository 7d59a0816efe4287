//! The latest offset of each key, in bounded memory.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher, Hasher};

/// Keys are known by two salted 64-bit hashes, so a collision can neither be expected nor made. The map is only ever
/// looked up, so its order shows nowhere.
pub(super) struct Keys {
    latest: HashMap<[u64; 2], i64, BuildHasherDefault<Identity>>,
    salts: [u64; 2],
    capacity: usize,
}

impl Keys {
    pub fn new(salts: [u64; 2], capacity: usize) -> Self {
        Self { latest: HashMap::default(), salts, capacity: capacity.max(1) }
    }

    /// Says whether there was room.
    pub fn insert(&mut self, key: &[u8], offset: i64) -> bool {
        let (hash, has_room) = (self.hash(key), self.latest.len() < self.capacity);
        match self.latest.get_mut(&hash) {
            Some(latest) => *latest = offset,
            None if has_room => _ = self.latest.insert(hash, offset),
            None => return false,
        }
        true
    }

    pub fn is_superseded(&self, key: &[u8], offset: i64) -> bool {
        self.latest.get(&self.hash(key)).is_some_and(|&latest| latest > offset)
    }

    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.salts.map(|salt| {
            let mut hasher = DefaultHasher::new();
            hasher.write_u64(salt);
            hasher.write(key);
            hasher.finish()
        })
    }
}

/// For keys that are hashes already.
#[derive(Default)]
struct Identity(u64);

impl Hasher for Identity {
    fn write(&mut self, bytes: &[u8]) {
        self.0 ^= bytes.first_chunk().map_or(0, |word| u64::from_ne_bytes(*word));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

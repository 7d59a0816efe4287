//! Simulated files and directories: what the kernel shows, what the platter holds, and the changes between the two.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::disk::SECTOR_BYTES;

/// A file's contents. Zeros at its end take no memory.
#[derive(Clone, Default)]
pub struct Image {
    bytes: Vec<u8>,
    pub size_bytes: u64,
}

impl Image {
    pub fn read(&self, position: u64, buffer: &mut [u8]) {
        let stored = self.bytes.get(position as usize..).unwrap_or_default();
        let (filled, zeros) = buffer.split_at_mut(stored.len().min(buffer.len()));
        filled.copy_from_slice(&stored[..filled.len()]);
        zeros.fill(0);
    }

    pub fn write(&mut self, position: u64, bytes: &[u8]) {
        let position = position as usize;
        if position > self.bytes.len() {
            self.bytes.extend_from_slice(&vec![0; position - self.bytes.len()]);
        }
        let (replaced, added) = bytes.split_at(bytes.len().min(self.bytes.len() - position));
        self.bytes[position..position + replaced.len()].copy_from_slice(replaced);
        self.bytes.extend_from_slice(added);
        self.size_bytes = self.size_bytes.max((position + bytes.len()) as u64);
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write { position, bytes } => self.write(*position, bytes),
            Change::Resize(size_bytes) => {
                self.bytes.truncate(*size_bytes as usize);
                self.size_bytes = *size_bytes;
            }
        }
    }
}

pub enum Change {
    Write { position: u64, bytes: Vec<u8> },
    Resize(u64),
}

/// Which of the unsynced changes to one file or directory outlive a power cut.
#[derive(Clone, Copy)]
enum Luck {
    None,
    All,
    Prefix,
    Scattered,
}

impl Luck {
    fn draw(rng: &mut Rng) -> Self {
        [Self::None, Self::None, Self::All, Self::Prefix, Self::Scattered][rng.u8(..5) as usize]
    }

    fn keeps_next(&mut self, rng: &mut Rng) -> bool {
        if matches!(self, Self::Prefix) && rng.u8(..4) == 0 {
            *self = Self::None;
        }
        match self {
            Self::None => false,
            Self::All | Self::Prefix => true,
            Self::Scattered => rng.u8(..3) > 0,
        }
    }
}

#[derive(Default)]
pub struct File {
    pub cached: Image,
    pub durable: Image,
    pub evicted: bool,
    unsynced: Vec<Change>,
}

impl File {
    pub fn change(&mut self, change: Change) {
        self.cached.apply(&change);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            self.durable.apply(&change);
        }
    }

    /// As on Linux, the pages still read well but count as clean, so the next sync succeeds without them.
    pub fn fail_sync(&mut self) {
        self.unsynced.retain(|change| matches!(change, Change::Resize(_)));
    }

    fn cut_power(&mut self, rng: &mut Rng) {
        let mut luck = Luck::draw(rng);
        let keeps_size = rng.u8(..4) == 0;
        for change in self.unsynced.drain(..) {
            let Change::Write { mut position, bytes } = change else {
                if luck.keeps_next(rng) {
                    self.durable.apply(&change);
                }
                continue;
            };
            let mut rest = bytes.as_slice();
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at(rest.len().min((SECTOR_BYTES - position % SECTOR_BYTES) as usize));
                if luck.keeps_next(rng) {
                    self.durable.write(position, piece);
                }
                position += piece.len() as u64;
            }
        }
        if keeps_size {
            self.durable.size_bytes = self.durable.size_bytes.max(self.cached.size_bytes);
        }
        self.cached = self.durable.clone();
    }
}

#[derive(Clone)]
pub enum Node {
    File(Arc<Mutex<File>>),
    Dir(Arc<Mutex<Dir>>),
}

impl Node {
    pub fn for_each_file(&self, visit: &mut dyn FnMut(&mut File)) {
        match self {
            Self::File(file) => visit(&mut file.lock()),
            Self::Dir(dir) => dir.lock().entries.values().for_each(|node| node.for_each_file(visit)),
        }
    }

    pub fn cut_power(&self, rng: &mut Rng) {
        match self {
            Self::File(file) => file.lock().cut_power(rng),
            Self::Dir(dir) => dir.lock().cut_power(rng),
        }
    }
}

/// Names that change together, and what each then points to.
type Relink = Vec<(String, Option<Node>)>;

#[derive(Default)]
pub struct Dir {
    pub entries: BTreeMap<String, Node>,
    durable: BTreeMap<String, Node>,
    unsynced: Vec<Relink>,
}

impl Dir {
    pub fn relink(&mut self, relink: Relink) {
        apply(&mut self.entries, relink.clone());
        self.unsynced.push(relink);
    }

    pub fn sync(&mut self) {
        for relink in self.unsynced.drain(..) {
            apply(&mut self.durable, relink);
        }
    }

    /// Changes survive in any combination, except that those to one name keep their order.
    fn cut_power(&mut self, rng: &mut Rng) {
        let mut luck = Luck::draw(rng);
        let mut stuck = BTreeSet::new();
        for relink in self.unsynced.drain(..) {
            if luck.keeps_next(rng) && relink.iter().all(|(name, _)| !stuck.contains(name)) {
                apply(&mut self.durable, relink);
            } else {
                stuck.extend(relink.into_iter().map(|(name, _)| name));
            }
        }
        self.entries = self.durable.clone();
        self.entries.values().for_each(|node| node.cut_power(rng));
    }
}

fn apply(entries: &mut BTreeMap<String, Node>, relink: Relink) {
    for (name, node) in relink {
        match node {
            Some(node) => entries.insert(name, node),
            None => entries.remove(&name),
        };
    }
}

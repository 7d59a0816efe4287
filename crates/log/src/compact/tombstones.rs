//! When a pass would remove a tombstone: it must have outlived its retention, and lie below the bound.

use crate::log::Contents;

/// While the bound creeps through tombstones, as behind a replica that catches up, passes are this far apart.
const CREEPING_PASS_EVERY_MS: i64 = 60_000;

#[derive(Default)]
pub(crate) struct Tombstones {
    /// Every replica has the offsets below this.
    pub bound: i64,
    /// What the last pass left, if this process has seen one through.
    pub kept: Option<Kept>,
}

#[derive(Clone, Copy)]
pub(crate) struct Kept {
    seen_ms: i64,
    /// When the first of all may go, and the first of those below the bound.
    pub due_ms: Option<i64>,
    unbound_due_ms: Option<i64>,
    /// The lowest and the highest offset of the others.
    bound_offsets: Option<(i64, i64)>,
}

impl Kept {
    pub fn new(seen_ms: i64) -> Self {
        Self { seen_ms, due_ms: None, unbound_due_ms: None, bound_offsets: None }
    }

    pub fn add(&mut self, offset: i64, due_ms: i64, bound: i64) {
        self.due_ms = earlier(self.due_ms, Some(due_ms));
        if offset < bound {
            self.unbound_due_ms = earlier(self.unbound_due_ms, Some(due_ms));
        } else {
            self.await_bound(offset);
        }
    }

    pub fn await_bound(&mut self, offset: i64) {
        let (lowest, highest) = self.bound_offsets.unwrap_or((offset, offset));
        self.bound_offsets = Some((lowest.min(offset), highest.max(offset)));
    }
}

impl Tombstones {
    /// `None` if only a higher bound or new tombstones can make a pass worth it.
    pub fn due_ms(&self, contents: &Contents) -> Option<i64> {
        let due_ms = contents.cleaning.tombstones_due_ms.filter(|_| self.bound > contents.start_offset)?;
        let Some(kept) = &self.kept else { return Some(due_ms) };
        let released_ms = match kept.bound_offsets {
            Some((_, highest)) if self.bound > highest => Some(due_ms),
            Some((lowest, _)) if self.bound > lowest => {
                Some(due_ms.max(kept.seen_ms.saturating_add(CREEPING_PASS_EVERY_MS)))
            }
            _ => None,
        };
        earlier(kept.unbound_due_ms, released_ms)
    }
}

fn earlier(one: Option<i64>, other: Option<i64>) -> Option<i64> {
    one.into_iter().chain(other).min()
}

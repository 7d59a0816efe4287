//! Bounds the descriptors and maps that segments keep between uses.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::segment::Segment;

/// The open segments, in a queue that gives a second chance to those used since their last turn.
pub(crate) struct Pool {
    capacity: usize,
    open: Mutex<VecDeque<Weak<Segment>>>,
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self { capacity: capacity.max(1), open: Mutex::default() }
    }

    pub fn admit(&self, segment: &Arc<Segment>) {
        self.open.lock().push_back(Arc::downgrade(segment));
        // Two laps: the first may only take away second chances.
        for _ in 0..2 * (self.capacity + 1) {
            if self.open.lock().len() <= self.capacity {
                break;
            }
            self.turn();
        }
    }

    /// Closes what has not been used since the last call.
    pub fn close_idle(&self) {
        let count = self.open.lock().len();
        (0..count).for_each(|_| self.turn());
    }

    fn turn(&self) {
        let oldest = self.open.lock().pop_front();
        if let Some(segment) = oldest.and_then(|segment| segment.upgrade())
            && !segment.close_if_unused()
        {
            self.open.lock().push_back(Arc::downgrade(&segment));
        }
    }
}

//! Who is alive, and who elects (rule 9). Nothing here is needed for safety (rule 1).

mod elector;
mod expiry;
mod holder;
mod keeper;
mod tracker;

use std::time::Duration;

pub use self::elector::Elector;
pub use self::expiry::{ExpiryWatch, watch_expiry};
pub(crate) use self::holder::Holder;
pub use self::keeper::{LeaseKeeper, Renewals, VolumeNote};
pub use self::tracker::ExpiryTracker;
use crate::contact::Patience;

pub const DEFAULT_LEASE_DURATION: Duration = Duration::from_secs(6);

/// Every interval that follows from a Lease's duration.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub duration: Duration,
}

impl Timing {
    pub fn new(duration: Duration) -> Self {
        Self { duration: duration.clamp(Duration::from_millis(100), Duration::from_secs(3600)) }
    }

    pub fn renewal(self) -> Duration {
        self.duration / 3
    }

    pub fn retry(self) -> Duration {
        self.duration / 24
    }

    /// An observer sees a renewal up to this late, and so its expiry too.
    pub fn poll(self) -> Duration {
        (self.duration / 8).min(Duration::from_millis(750))
    }

    /// A leader steps down this long after it sent its last good renewal, before any other can take over.
    pub fn tenure(self) -> Duration {
        self.duration * 5 / 6
    }

    /// Observers call the store slow before holders give up on it, and holders give up in time to try again.
    pub fn patience(self) -> Patience {
        Patience { slow: self.duration / 4, limit: self.duration / 3 }
    }
}

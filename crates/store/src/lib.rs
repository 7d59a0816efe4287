//! Compare-and-swap and Leases, on Kubernetes or in a directory.
//!
//! A [`Store`] holds bytes. On top of any store, [`Metadata`] keeps the cluster image and changes it, [`await_head`]
//! founds a cluster, [`restore_head`] brings back a head that was lost, and [`LeaseKeeper`], [`Elector`] and
//! [`watch_expiry`] tell who is alive and who elects.
//! That code uses only tokio's clock and seeded jitter, so it replays on a [`MemoryStore`].

mod contact;
mod copy;
mod dir;
mod error;
mod format;
mod founding;
pub mod kubernetes;
mod lease;
mod memory;
mod metadata;
mod reserve;
mod restore;
mod revision;
mod store;
mod task;

pub use contact::Contact;
pub use copy::{DirCopy, LocalCopy, MemoryCopy};
pub use dir::{DirStore, create_dirs};
pub use error::{AdoptError, Halt, OpenError, ProposeError, ReadError, StoreError};
pub use format::{Bundle, FormatError};
pub use founding::{Founding, await_head, create_head};
pub use kubernetes::{KafkaMetadata, KubeStore};
pub use lease::{
    DEFAULT_LEASE_DURATION, Elector, ExpiryTracker, ExpiryWatch, LeaseKeeper, Renewals, VolumeNote, watch_expiry,
};
pub use memory::{Backup, Link, MemoryStore, SwapFault};
pub use metadata::{Counters, MAX_QUEUED_PROPOSALS, Metadata, Options, broker_writer};
pub use reserve::Reserve;
pub use restore::{
    Loss, Request, RestoreError, Restored, Volume, VolumeReport, await_restore, find_loss, newest_copy, restore_head,
};
pub use revision::{read_copy, read_image};
pub use store::{ChunkName, Lease, LeaseName, Store, Version, Versioned};

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use taffrail_metadata::BrokerId;

use crate::{Contact, StoreError};

/// One cluster's head, chunks and Leases.
///
/// Every read is direct: it reflects all writes that finished before it began. A write that takes `expected` lands
/// only if the object is at that version, or, given `None`, does not exist.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    async fn read_head(&self) -> Result<Option<Versioned<Bytes>>, StoreError>;

    /// `sequence` is only shown to people.
    async fn write_head(&self, expected: Option<&Version>, sequence: u64, head: Bytes) -> Result<Version, StoreError>;

    /// Yields the head if there is one, and again when it changes or goes. It never ends, but it may skip versions,
    /// repeat them, or run late.
    fn watch_head(&self) -> BoxStream<'static, Option<Versioned<Bytes>>>;

    /// Chunks are immutable: a name that is taken is a conflict.
    async fn put_chunk(&self, name: ChunkName, chunk: Bytes) -> Result<(), StoreError>;

    async fn get_chunk(&self, name: ChunkName) -> Result<Option<Bytes>, StoreError>;

    /// In order of name.
    async fn list_chunks(&self) -> Result<Vec<ChunkName>, StoreError>;

    /// Succeeds if the chunk is already gone.
    async fn delete_chunk(&self, name: ChunkName) -> Result<(), StoreError>;

    async fn get_lease(&self, name: &LeaseName) -> Result<Option<Versioned<Lease>>, StoreError>;

    async fn list_broker_leases(&self) -> Result<BTreeMap<BrokerId, Lease>, StoreError>;

    async fn write_lease(
        &self,
        name: &LeaseName,
        expected: Option<&Version>,
        lease: &Lease,
    ) -> Result<Version, StoreError>;

    /// Where all users of this value note how their calls went.
    fn contact(&self) -> &Contact;
}

/// Names one state of one object. Only the store that gave it out knows what it means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version(pub String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned<T> {
    pub version: Version,
    pub value: T,
}

/// Written `<sequence>-<nonce in 16 hex digits>` (rule 7).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChunkName {
    pub sequence: u64,
    pub nonce: u64,
}

impl ChunkName {
    pub fn parse(text: &str) -> Option<Self> {
        let (sequence, nonce) = text.split_once('-')?;
        let name = Self { sequence: sequence.parse().ok()?, nonce: u64::from_str_radix(nonce, 16).ok()? };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for ChunkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", self.sequence, self.nonce)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeaseName {
    Broker(BrokerId),
    Controller,
    /// A Lease that belongs to no cluster, by its full name: lowercase letters, digits, `-` and `.`.
    Named(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// `None` once released, and before anyone has held it.
    pub holder: Option<String>,
    /// Kubernetes rounds it up to whole seconds. Zero leaves it to the observer.
    pub duration: Duration,
    /// Rises with every write by a holder, which tells a renewal from somebody's edit of a label.
    pub renewals: u64,
    pub note: Option<String>,
}

impl Lease {
    pub fn is_released(&self) -> bool {
        self.holder.is_none() && self.renewals > 0
    }
}

//! A store in memory with faults on demand, for tests and simulations on tokio's paused clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;
use taffrail_metadata::BrokerId;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::{ChunkName, Contact, Lease, LeaseName, Store, StoreError, Version, Versioned};

/// One process's connection to the contents. Faults belong to the connection, and [`Self::connect`] makes another.
#[derive(Default)]
pub struct MemoryStore {
    server: Arc<Server>,
    faults: watch::Sender<Faults>,
    swap_faults: Mutex<VecDeque<SwapFault>>,
    contact: Contact,
}

/// The state of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Up,
    /// Calls fail at once.
    Refusing,
    /// Calls are never answered.
    Silent,
    /// Writes fail at once, as when etcd is full.
    ReadOnly,
}

/// What happens to one write of the head. Its caller gets an unknown outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwapFault {
    RequestLost,
    AnswerLost,
    /// It reaches the store this much later, and lands if its version is still current.
    Late(Duration),
}

/// The contents at one moment.
#[derive(Clone, Default)]
pub struct Backup {
    head: Option<Versioned<Bytes>>,
    chunks: BTreeMap<ChunkName, Bytes>,
    leases: BTreeMap<LeaseName, Versioned<Lease>>,
}

#[derive(Clone, Copy, Default)]
struct Faults {
    link: Link,
    latency: Duration,
    watch_lag: Duration,
}

#[derive(Default)]
struct Server {
    state: Mutex<State>,
    /// One channel each: tokio wakes the receivers of a shared one in random order, which a simulation cannot replay.
    watchers: Mutex<Vec<watch::Sender<()>>>,
}

#[derive(Default)]
struct State {
    contents: Backup,
    last_version: u64,
    metadata_writes: u64,
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

impl MemoryStore {
    pub fn new() -> Self {
        Self::default()
    }

    /// A healthy connection to the same contents.
    pub fn connect(&self) -> Self {
        Self { server: self.server.clone(), ..Self::default() }
    }

    pub fn set_link(&self, link: Link) {
        self.faults.send_modify(|faults| faults.link = link);
    }

    /// Half of it passes before a call takes effect, and half after.
    pub fn set_latency(&self, latency: Duration) {
        self.faults.send_modify(|faults| faults.latency = latency);
    }

    /// Makes watches stale: each head is this old when it arrives.
    pub fn set_watch_lag(&self, lag: Duration) {
        self.faults.send_modify(|faults| faults.watch_lag = lag);
    }

    /// Each call spoils one further write of the head.
    pub fn spoil_next_swap(&self, fault: SwapFault) {
        self.swap_faults.lock().push_back(fault);
    }

    pub fn backup(&self) -> Backup {
        self.server.state.lock().contents.clone()
    }

    /// `Backup::default()` wipes the store.
    pub fn restore(&self, backup: Backup) {
        self.server.state.lock().contents = backup;
        self.server.announce();
    }

    /// How many writes and deletions of the head and of chunks have landed.
    pub fn metadata_writes(&self) -> u64 {
        self.server.state.lock().metadata_writes
    }

    async fn call<T>(&self, access: Access, work: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
        let Faults { link, latency, .. } = *self.faults.borrow();
        match (link, access) {
            (Link::Up, _) | (Link::ReadOnly, Access::Read) => {}
            (Link::Silent, _) => std::future::pending().await,
            (Link::Refusing | Link::ReadOnly, _) => return Err(StoreError::Failed("the store refuses calls".into())),
        }
        delay(latency / 2).await;
        let result = work();
        delay(latency / 2).await;
        result
    }

    async fn read<T>(&self, look: impl FnOnce(&Backup) -> T) -> Result<T, StoreError> {
        self.call(Access::Read, || Ok(look(&self.server.state.lock().contents))).await
    }
}

async fn delay(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

impl State {
    fn next_version(&mut self) -> Version {
        self.last_version += 1;
        Version(self.last_version.to_string())
    }
}

impl Server {
    fn announce(&self) {
        self.watchers.lock().retain(|watcher| watcher.send(()).is_ok());
    }

    fn write_head(&self, expected: Option<&Version>, value: Bytes) -> Result<Version, StoreError> {
        let mut state = self.state.lock();
        if state.contents.head.as_ref().map(|head| &head.version) != expected {
            return Err(StoreError::Conflict);
        }
        let version = state.next_version();
        state.contents.head = Some(Versioned { version: version.clone(), value });
        state.metadata_writes += 1;
        self.announce();
        Ok(version)
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn read_head(&self) -> Result<Option<Versioned<Bytes>>, StoreError> {
        self.read(|contents| contents.head.clone()).await
    }

    async fn write_head(&self, expected: Option<&Version>, _: u64, head: Bytes) -> Result<Version, StoreError> {
        self.call(Access::Write, || {
            match self.swap_faults.lock().pop_front() {
                None => return self.server.write_head(expected, head),
                Some(SwapFault::RequestLost) => {}
                Some(SwapFault::AnswerLost) => drop(self.server.write_head(expected, head)),
                Some(SwapFault::Late(by)) => {
                    let (server, expected) = (self.server.clone(), expected.cloned());
                    tokio::spawn(async move {
                        sleep(by).await;
                        server.write_head(expected.as_ref(), head)
                    });
                }
            }
            Err(StoreError::Unknown("the swap timed out".into()))
        })
        .await
    }

    fn watch_head(&self) -> BoxStream<'static, Option<Versioned<Bytes>>> {
        let (watcher, mut changes) = watch::channel(());
        self.server.watchers.lock().push(watcher);
        if self.server.state.lock().contents.head.is_some() {
            changes.mark_changed();
        }
        let start = (self.server.clone(), self.faults.clone(), changes);
        stream::unfold(start, |(server, faults, mut changes)| async move {
            changes.changed().await.ok()?;
            let readable = |faults: &Faults| matches!(faults.link, Link::Up | Link::ReadOnly);
            let Faults { latency, watch_lag, .. } = *faults.subscribe().wait_for(readable).await.ok()?;
            let head = server.state.lock().contents.head.clone();
            delay(latency / 2 + watch_lag).await;
            Some((head, (server, faults, changes)))
        })
        .boxed()
    }

    async fn put_chunk(&self, name: ChunkName, chunk: Bytes) -> Result<(), StoreError> {
        self.call(Access::Write, || {
            let mut state = self.server.state.lock();
            if state.contents.chunks.contains_key(&name) {
                return Err(StoreError::Conflict);
            }
            state.contents.chunks.insert(name, chunk);
            state.metadata_writes += 1;
            Ok(())
        })
        .await
    }

    async fn get_chunk(&self, name: ChunkName) -> Result<Option<Bytes>, StoreError> {
        self.read(|contents| contents.chunks.get(&name).cloned()).await
    }

    async fn list_chunks(&self) -> Result<Vec<ChunkName>, StoreError> {
        self.read(|contents| contents.chunks.keys().copied().collect()).await
    }

    async fn delete_chunk(&self, name: ChunkName) -> Result<(), StoreError> {
        self.call(Access::Write, || {
            let mut state = self.server.state.lock();
            state.metadata_writes += u64::from(state.contents.chunks.remove(&name).is_some());
            Ok(())
        })
        .await
    }

    async fn get_lease(&self, name: &LeaseName) -> Result<Option<Versioned<Lease>>, StoreError> {
        self.read(|contents| contents.leases.get(name).cloned()).await
    }

    async fn list_broker_leases(&self) -> Result<BTreeMap<BrokerId, Lease>, StoreError> {
        let of_broker = |(name, lease): (&LeaseName, &Versioned<Lease>)| match name {
            LeaseName::Broker(id) => Some((*id, lease.value.clone())),
            _ => None,
        };
        self.read(|contents| contents.leases.iter().filter_map(of_broker).collect()).await
    }

    async fn write_lease(
        &self,
        name: &LeaseName,
        expected: Option<&Version>,
        lease: &Lease,
    ) -> Result<Version, StoreError> {
        self.call(Access::Write, || {
            let mut state = self.server.state.lock();
            if state.contents.leases.get(name).map(|lease| &lease.version) != expected {
                return Err(StoreError::Conflict);
            }
            let version = state.next_version();
            state.contents.leases.insert(name.clone(), Versioned { version: version.clone(), value: lease.clone() });
            Ok(version)
        })
        .await
    }

    fn contact(&self) -> &Contact {
        &self.contact
    }
}

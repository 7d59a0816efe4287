//! The store in a local directory, shared by the brokers of one host.

mod cell;
pub(crate) mod files;
mod watch;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use taffrail_metadata::BrokerId;

use self::cell::{Cell, Durability};
pub use self::files::create_dirs;
use self::files::{if_present, names_in, read_if_present, sync_path};
use crate::{ChunkName, Contact, Lease, LeaseName, OpenError, Store, StoreError, Version, Versioned};

/// An empty file of this name, followed by the layout's version, marks the directory as a store.
const MARKER: &str = "taffrail-store.v";
const LAYOUT_VERSION: &str = "1";

/// Any number of these, in any number of processes, may share one directory on a local filesystem.
pub struct DirStore {
    root: Arc<Root>,
    contact: Contact,
}

struct Root {
    dir: PathBuf,
    head: Cell,
    /// The last version of the head that is known to be durable.
    synced: Mutex<Option<Version>>,
}

impl DirStore {
    /// Creates the store if `dir` is missing or empty. Blocks on the disk.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, OpenError> {
        let dir = dir.as_ref().to_owned();
        let io_error = |cause| OpenError::Io { path: dir.clone(), cause };
        create_dirs(&dir).map_err(io_error)?;
        let marker = dir.join(format!("{MARKER}{LAYOUT_VERSION}"));
        let names = names_in(&dir).map_err(io_error)?;
        if let Some(version) = names.iter().filter_map(|name| name.strip_prefix(MARKER)).find(|v| *v != LAYOUT_VERSION)
        {
            return Err(OpenError::UnknownVersion { path: dir, version: version.to_owned() });
        }
        // The marker comes first and is looked for last, so a store that another process is creating is not foreign.
        if names.iter().any(|name| name != "lost+found") && !marker.exists() {
            return Err(OpenError::Foreign(dir));
        }
        File::create(marker)
            .and_then(|_| sync_path(&dir))
            .and_then(|()| ["chunks", "leases"].iter().try_for_each(|name| fs::create_dir_all(dir.join(name))))
            .and_then(|()| sync_path(&dir))
            .map_err(io_error)?;
        let head = Cell { dir: dir.join("head"), durability: Durability::Synced };
        Ok(Self { root: Arc::new(Root { dir, head, synced: Mutex::new(None) }), contact: Contact::default() })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Root) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let root = self.root.clone();
        let done = tokio::task::spawn_blocking(move || work(&root)).await;
        done.unwrap_or_else(|cause| Err(StoreError::Unknown(cause.to_string())))
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Root) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.run(|root| work(root).map_err(|cause| StoreError::Failed(root.describe(cause)))).await
    }
}

impl Root {
    fn read_head(&self) -> io::Result<Option<Versioned<Bytes>>> {
        let head = self.head.read()?;
        // Its writer may not have synced the rename yet. A power cut must not take back a head that we acted on.
        if let Some(head) = head.as_ref().filter(|head| self.synced.lock().as_ref() != Some(&head.version)) {
            self.head.sync(&head.version)?;
            *self.synced.lock() = Some(head.version.clone());
        }
        Ok(head)
    }

    fn chunk(&self, name: ChunkName) -> PathBuf {
        self.dir.join("chunks").join(name.to_string())
    }

    fn lease(&self, name: &LeaseName) -> io::Result<Cell> {
        let legal = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
        let name = match name {
            LeaseName::Broker(id) => format!("broker-{id}"),
            LeaseName::Controller => "controller".to_owned(),
            LeaseName::Named(name) if name.bytes().all(legal) => format!("named-{name}"),
            LeaseName::Named(name) => return Err(io::Error::other(format!("{name:?} is not a legal Lease name"))),
        };
        Ok(Cell { dir: self.dir.join("leases").join(name), durability: Durability::Cached })
    }

    fn read_lease(&self, name: &LeaseName) -> io::Result<Option<Versioned<Lease>>> {
        // Leases are not synced. One that a power cut tore has no living holder, and reads as never held.
        let parse = |read: Versioned<Bytes>| Versioned {
            version: read.version,
            value: serde_json::from_slice(&read.value).unwrap_or_default(),
        };
        Ok(self.lease(name)?.read()?.map(parse))
    }

    fn describe(&self, cause: io::Error) -> String {
        format!("the store in {:?}: {cause}", self.dir)
    }
}

#[async_trait]
impl Store for DirStore {
    async fn read_head(&self) -> Result<Option<Versioned<Bytes>>, StoreError> {
        self.read(Root::read_head).await
    }

    async fn write_head(&self, expected: Option<&Version>, _: u64, head: Bytes) -> Result<Version, StoreError> {
        let expected = expected.cloned();
        self.run(move |root| {
            let version = root.head.write(expected.as_ref(), &head)?;
            *root.synced.lock() = Some(version.clone());
            Ok(version)
        })
        .await
    }

    fn watch_head(&self) -> BoxStream<'static, Option<Versioned<Bytes>>> {
        watch::watch_head(self.root.clone())
    }

    async fn put_chunk(&self, name: ChunkName, chunk: Bytes) -> Result<(), StoreError> {
        // A crash can tear the file, but then no head ever names it.
        self.run(move |root| {
            File::create_new(root.chunk(name))
                .and_then(|mut file| file.write_all(&chunk).and_then(|()| file.sync_all()))
                .and_then(|()| sync_path(&root.dir.join("chunks")))
                .map_err(|cause| match cause.kind() {
                    ErrorKind::AlreadyExists => StoreError::Conflict,
                    _ => StoreError::Unknown(root.describe(cause)),
                })
        })
        .await
    }

    async fn get_chunk(&self, name: ChunkName) -> Result<Option<Bytes>, StoreError> {
        self.read(move |root| read_if_present(&root.chunk(name))).await
    }

    async fn list_chunks(&self) -> Result<Vec<ChunkName>, StoreError> {
        let names = self.read(|root| names_in(&root.dir.join("chunks"))).await?;
        let mut chunks: Vec<_> = names.iter().filter_map(|name| ChunkName::parse(name)).collect();
        chunks.sort_unstable();
        Ok(chunks)
    }

    async fn delete_chunk(&self, name: ChunkName) -> Result<(), StoreError> {
        self.run(move |root| match if_present(fs::remove_file(root.chunk(name))) {
            Ok(_) => Ok(()),
            Err(cause) => Err(StoreError::Unknown(root.describe(cause))),
        })
        .await
    }

    async fn get_lease(&self, name: &LeaseName) -> Result<Option<Versioned<Lease>>, StoreError> {
        let name = name.clone();
        self.read(move |root| root.read_lease(&name)).await
    }

    async fn list_broker_leases(&self) -> Result<BTreeMap<BrokerId, Lease>, StoreError> {
        self.read(|root| {
            let mut leases = BTreeMap::new();
            let names = names_in(&root.dir.join("leases"))?;
            for id in names.iter().filter_map(|name| name.strip_prefix("broker-")?.parse().ok()) {
                leases.extend(root.read_lease(&LeaseName::Broker(id))?.map(|lease| (id, lease.value)));
            }
            Ok(leases)
        })
        .await
    }

    async fn write_lease(
        &self,
        name: &LeaseName,
        expected: Option<&Version>,
        lease: &Lease,
    ) -> Result<Version, StoreError> {
        let cell = self.root.lease(name).map_err(|cause| StoreError::Failed(cause.to_string()))?;
        let json = serde_json::to_vec(lease).map_err(|cause| StoreError::Failed(cause.to_string()))?;
        let expected = expected.cloned();
        self.run(move |_| cell.write(expected.as_ref(), &json)).await
    }

    fn contact(&self) -> &Contact {
        &self.contact
    }
}

//! From stored bytes to an image, and from an image and a swap to the next bytes.

use std::sync::Arc;

use bytes::Bytes;
use taffrail_metadata::{Image, Swap};
use uuid::Uuid;

use crate::contact::Patience;
use crate::format::{Chunks, Head, Position, Standing};
use crate::{Bundle, FormatError, Halt, LocalCopy, ReadError, Store, StoreError, Version, Versioned};

/// How often one read starts again because newer snapshots keep replacing the chunks that it wants.
const MAX_REREADS: usize = 8;

/// One state of the head, both as it is stored and as an image.
pub(crate) struct Revision {
    pub head: Head,
    pub bundle: Bundle,
    pub image: Arc<Image>,
}

impl Revision {
    /// What a cluster's first swap starts from. It is never stored.
    pub fn empty(cluster_id: Uuid) -> Self {
        Self { head: Head::empty(cluster_id), bundle: Bundle::default(), image: Arc::new(Image::new(cluster_id)) }
    }

    pub fn sequence(&self) -> u64 {
        self.head.sequence()
    }

    pub fn position(&self) -> Position {
        Position {
            cluster_id: self.head.cluster_id,
            sequence: self.sequence(),
            history: self.head.history(),
            restored_at: self.head.restored_at(),
            writers: self.image.writers.clone(),
        }
    }

    /// Rule 4, for the copy that `writer` keeps.
    pub fn standing(&self, writer: &str, copy: &Position) -> Standing {
        let same_history = self.head.history_at(copy.sequence).is_none_or(|history| history == copy.history);
        match &self.head.restored {
            _ if copy.cluster_id != self.head.cluster_id => Standing::Lacks,
            Some(restored) if copy.sequence < restored.sequence => restored.standing(writer, copy),
            _ if same_history && self.position().includes(copy) => Standing::Succeeds,
            _ => Standing::Lacks,
        }
    }

    /// Applies only the new swaps where `head` continues `known`, and otherwise starts from the snapshot.
    pub fn assemble(head: Head, bundle: Bundle, known: Option<&Self>) -> Result<Self, FormatError> {
        let bundle = match known.filter(|known| known.head.snapshot == head.snapshot) {
            Some(known) => Bundle { head: bundle.head, chunks: known.bundle.chunks.clone() },
            None => head.snapshot.check(&bundle.chunks).map(|()| bundle)?,
        };
        let continued = known.filter(|known| head.history_at(known.sequence()) == Some(known.head.history()));
        let mut image = match continued {
            Some(known) => Image::clone(&known.image),
            None => head.snapshot_image(&bundle.chunks)?,
        };
        head.replay(&mut image)?;
        if let (Some(known), None) = (known, continued) {
            share_unchanged_topics(&mut image, &known.image);
        }
        Ok(Self { head, bundle, image: Arc::new(image) })
    }

    /// The revision after `swap`, with a new snapshot if the head would grow too large.
    pub fn after(&self, swap: &Swap, nonces: &mut fastrand::Rng) -> Result<Self, FormatError> {
        let mut head = self.head.clone();
        head.push(swap)?;
        // Through JSON, as every reader will get it: a swap that cannot be read back is never stored.
        let mut image = Image::clone(&self.image);
        head.replay(&mut image)?;
        head.format_level = image.format_level;
        let image = Arc::new(image);
        if let Some(bytes) = head.encode_if_small()? {
            return Ok(Self { head, bundle: Bundle { head: bytes, chunks: self.bundle.chunks.clone() }, image });
        }
        // A snapshot of the image before the swap leaves the swap in the head, so watchers need not rebuild.
        if self.sequence() > self.head.snapshot.sequence {
            let mut short = self.head.clone();
            let chunks = short.take_snapshot(&self.image, nonces)?;
            short.push(swap)?;
            short.format_level = image.format_level;
            if let Some(bytes) = short.encode_if_small()? {
                return Ok(Self { head: short, bundle: Bundle { head: bytes, chunks }, image });
            }
        }
        let chunks = head.take_snapshot(&image, nonces)?;
        Ok(Self { bundle: Bundle { head: head.encode()?, chunks }, head, image })
    }

    /// Stores the chunks that `base` does not have. Until a head names them they change nothing.
    pub async fn put_new_chunks(&self, store: &dyn Store, base: &Self) -> Result<(), StoreError> {
        for (name, chunk) in self.bundle.chunks.iter().filter(|(name, _)| !base.bundle.chunks.contains_key(name)) {
            Patience::HEAD.call(store, store.put_chunk(*name, chunk.clone())).await?;
        }
        Ok(())
    }

    pub async fn write_head(&self, store: &dyn Store, expected: Option<&Version>) -> Result<Version, StoreError> {
        Patience::HEAD.call(store, store.write_head(expected, self.sequence(), self.bundle.head.clone())).await
    }

    /// Rule 7.
    pub async fn delete_older_chunks(&self, store: &dyn Store) -> Result<(), StoreError> {
        let names = Patience::HEAD.call(store, store.list_chunks()).await?;
        for name in names.into_iter().filter(|name| name.sequence < self.head.snapshot.sequence) {
            Patience::HEAD.call(store, store.delete_chunk(name)).await?;
        }
        Ok(())
    }

    /// Rule 4, as far as the head alone can tell.
    pub fn check_head(&self, later: &Head) -> Result<(), Halt> {
        if later.cluster_id != self.head.cluster_id {
            return Err(Halt::OtherCluster { found: later.cluster_id, own: self.head.cluster_id });
        }
        let forked = later.history_at(self.sequence()).is_some_and(|history| history != self.head.history());
        if forked || later.sequence() < self.sequence() {
            return Err(Halt::Behind { head: later.sequence(), seen: self.sequence() });
        }
        Ok(())
    }

    /// Rule 4: `later` must hold every change that this revision does, unless a person has restored it since.
    pub fn check_successor(&self, later: &Self) -> Result<(), Halt> {
        self.check_head(&later.head)?;
        if later.head.restored_at() <= self.sequence() && later.image.is_behind(&self.image) {
            return Err(Halt::Behind { head: later.sequence(), seen: self.sequence() });
        }
        Ok(())
    }

    /// Completes a head with its chunks. It must continue `known`.
    pub async fn fetch(
        store: &dyn Store,
        head: Head,
        bytes: Bytes,
        known: Option<&Self>,
    ) -> Result<Arc<Self>, ReadError> {
        known.map_or(Ok(()), |known| known.check_head(&head))?;
        let mut chunks = Chunks::new();
        if known.is_none_or(|known| known.head.snapshot != head.snapshot) {
            for name in head.snapshot.names() {
                let chunk = Patience::HEAD.call(store, store.get_chunk(name)).await?;
                chunks.insert(name, chunk.ok_or(Halt::ChunkMissing(name))?);
            }
        }
        let revision = Self::assemble(head, Bundle { head: bytes, chunks }, known)?;
        known.map_or(Ok(()), |known| known.check_successor(&revision))?;
        Ok(Arc::new(revision))
    }

    /// A direct read, checked against what was `known` before it began.
    pub async fn read(store: &dyn Store, known: Option<&Arc<Self>>) -> Result<Versioned<Arc<Self>>, ReadError> {
        let mut missed = None;
        for _ in 0..MAX_REREADS {
            let Some(Versioned { version, value: bytes }) = Patience::HEAD.call(store, store.read_head()).await? else {
                let halt = known.map_or(Halt::NoCluster, |known| Halt::HeadMissing { cluster: known.head.cluster_id });
                return Err(halt.into());
            };
            if let Some(known) = known.filter(|known| known.bundle.head == bytes) {
                return Ok(Versioned { version, value: known.clone() });
            }
            match Self::fetch(store, Head::decode(bytes.clone())?, bytes, known.map(Arc::as_ref)).await {
                // Rule 7: the chunk may have been cleaned up. It is lost only if the next head still names it.
                Err(ReadError::Halted(Halt::ChunkMissing(name))) if missed != Some(name) => missed = Some(name),
                fetched => return Ok(Versioned { version, value: fetched? }),
            }
        }
        Err(StoreError::Failed("snapshots are replaced faster than they can be read".into()).into())
    }

    pub async fn load(copy: &dyn LocalCopy) -> Result<Option<Self>, Halt> {
        let Some(bundle) = copy.load().await.map_err(|cause| Halt::CopyUnreadable(cause.to_string()))? else {
            return Ok(None);
        };
        let revision = Head::decode(bundle.head.clone()).and_then(|head| Self::assemble(head, bundle, None));
        revision.map(Some).map_err(|cause| Halt::CopyUnreadable(cause.to_string()))
    }
}

/// Subscribers find what changed by comparing pointers.
fn share_unchanged_topics(image: &mut Image, earlier: &Image) {
    for (id, topic) in &mut image.topics {
        if let Some(same) = earlier.topics.get(id).filter(|old| *old == topic) {
            *topic = same.clone();
        }
    }
}

/// Reads the current image once. `None` if there is no head.
pub async fn read_image(store: &dyn Store) -> Result<Option<Image>, ReadError> {
    match Revision::read(store, None).await {
        Ok(read) => Ok(Some(Image::clone(&read.value.image))),
        Err(ReadError::Halted(Halt::NoCluster)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The image in a local copy. `None` if nothing was ever saved.
pub async fn read_copy(copy: &dyn LocalCopy) -> Result<Option<Image>, Halt> {
    Ok(Revision::load(copy).await?.map(|revision| Arc::unwrap_or_clone(revision.image)))
}

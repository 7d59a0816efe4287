//! The one gate that every image passes on its way to subscribers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use taffrail_metadata::Image;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Counters;
use crate::format::Standing;
use crate::revision::Revision;
use crate::task::Backoff;
use crate::{Halt, LocalCopy, ReadError, Store, StoreError, Version, Versioned};

pub struct Published {
    pub store: Arc<dyn Store>,
    pub counters: Counters,
    copy: Option<Arc<dyn LocalCopy>>,
    latest: Mutex<Latest>,
    /// Held from the comparison to the publication, so that the copy too only moves forward.
    installing: tokio::sync::Mutex<()>,
    /// When the first save began that has not succeeded since.
    saving_since: Mutex<Option<Instant>>,
    images: watch::Sender<Arc<Image>>,
    halt: watch::Sender<Option<Halt>>,
}

#[derive(Clone)]
pub struct Latest {
    pub revision: Arc<Revision>,
    /// Unknown for a revision that came from a peer.
    pub version: Option<Version>,
}

impl Published {
    pub async fn start(
        store: Arc<dyn Store>,
        writer: &str,
        copy: Option<Arc<dyn LocalCopy>>,
        seed: u64,
    ) -> Result<Self, Halt> {
        let saved = match &copy {
            Some(copy) => Revision::load(&**copy).await?.map(Arc::new),
            None => None,
        };
        let mut backoff = Backoff::after_failures(seed);
        let Versioned { version, value: revision } = loop {
            match Revision::read(&*store, saved.as_ref()).await {
                Ok(read) => {
                    saved.as_ref().map_or(Ok(()), |saved| check_standing(&read.value, writer, saved))?;
                    if save(copy.as_deref(), &read.value).await.is_ok() {
                        break read;
                    }
                }
                Err(ReadError::Store(_)) => {}
                Err(ReadError::Halted(halt)) => return Err(halt),
            }
            backoff.pause().await;
        };
        Ok(Self {
            store,
            counters: Counters::default(),
            copy,
            images: watch::Sender::new(revision.image.clone()),
            latest: Mutex::new(Latest { revision, version: Some(version) }),
            installing: tokio::sync::Mutex::new(()),
            saving_since: Mutex::new(None),
            halt: watch::Sender::new(None),
        })
    }

    pub fn latest(&self) -> Latest {
        self.latest.lock().clone()
    }

    pub fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Image>> {
        self.images.subscribe()
    }

    pub fn stalled_for(&self) -> Duration {
        self.saving_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub async fn halted(&self) -> Halt {
        let mut halt = self.halt.subscribe();
        loop {
            if let Some(halt) = halt.borrow_and_update().clone() {
                return halt;
            }
            // It cannot close: `self` holds the sender.
            let _ = halt.changed().await;
        }
    }

    /// Runs `work`, which takes no step after a halt.
    pub async fn until_halted(&self, work: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            _ = self.halted() => {}
            () = work => {}
        }
    }

    /// Saves and publishes a revision that is known to have landed, unless a later one is out already.
    pub async fn install(&self, revision: Arc<Revision>, version: Option<Version>) -> Result<(), ReadError> {
        let _installing = self.installing.lock().await;
        let current = self.latest().revision;
        if revision.sequence() < current.sequence() {
            return Ok(());
        }
        current.check_successor(&revision)?;
        // A broker that carried on would keep what it has in memory from the history that was given up.
        if self.copy.is_some() && revision.head.restored_at() > current.sequence() {
            return Err(Halt::Restored.into());
        }
        if revision.sequence() > current.sequence() {
            self.saving_since.lock().get_or_insert_with(Instant::now);
            save(self.copy.as_deref(), &revision).await?;
            *self.saving_since.lock() = None;
            let image = revision.image.clone();
            *self.latest.lock() = Latest { revision, version };
            self.images.send_replace(image);
        } else if version.is_some() {
            self.latest.lock().version = version;
        }
        Ok(())
    }

    /// A direct read. If it breaks rule 4, this raises the halt and waits for the task to end.
    pub async fn read_fresh(&self) -> Result<(), StoreError> {
        // What arrives while the read is under way may rightly be newer than its result.
        let known = self.latest().revision;
        let installed = match Revision::read(&*self.store, Some(&known)).await {
            Ok(read) => self.install(read.value, Some(read.version)).await,
            Err(error) => Err(error),
        };
        match installed {
            Ok(()) => Ok(()),
            Err(ReadError::Store(error)) => {
                self.counters.failures.fetch_add(1, Relaxed);
                Err(error)
            }
            Err(ReadError::Halted(halt)) => {
                tracing::error!("{halt}");
                self.halt.send_replace(Some(halt));
                std::future::pending().await
            }
        }
    }
}

fn check_standing(head: &Revision, writer: &str, saved: &Revision) -> Result<(), Halt> {
    match head.standing(writer, &saved.position()) {
        Standing::Succeeds => Ok(()),
        Standing::Forked => Err(Halt::Forked { seen: saved.sequence() }),
        Standing::Lacks => Err(Halt::Behind { head: head.sequence(), seen: saved.sequence() }),
    }
}

async fn save(copy: Option<&dyn LocalCopy>, revision: &Revision) -> Result<(), StoreError> {
    let Some(copy) = copy else { return Ok(()) };
    copy.save(&revision.bundle).await.map_err(|cause| {
        let message = format!("cannot save the local copy of the metadata: {cause}");
        tracing::error!("{message}");
        StoreError::Failed(message)
    })
}

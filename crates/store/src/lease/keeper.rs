use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use taffrail_metadata::{BrokerId, uuid_text};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::{Holder, Timing};
use crate::task::Task;
use crate::{LeaseName, Store, StoreError};

/// What a broker reports of its volume, in its Lease's note (rule 5).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeNote {
    Blank,
    Cluster(Uuid),
}

impl fmt::Display for VolumeNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blank => f.write_str("blank"),
            Self::Cluster(id) => write!(f, "cluster {}", uuid_text(*id)),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Renewals {
    /// When one last succeeded.
    pub last: Option<Instant>,
    pub failures: u64,
}

/// Renews one broker's Lease every third of its duration, until it is released or the last clone is dropped.
#[derive(Clone)]
pub struct LeaseKeeper {
    holder: Holder,
    renewed: watch::Receiver<Renewals>,
    started: Instant,
    task: Arc<Task>,
}

impl LeaseKeeper {
    /// `identity` names this process, so that its release cannot touch a successor's Lease. The keeper takes the
    /// Lease from any earlier holder: which process is the broker is for the image to say (rule 14).
    pub fn start(
        store: Arc<dyn Store>,
        broker: BrokerId,
        identity: impl Into<String>,
        note: VolumeNote,
        duration: Duration,
    ) -> Self {
        let name = LeaseName::Broker(broker);
        let holder = Holder { store, name, identity: identity.into(), timing: Timing::new(duration) };
        let (report, renewed) = watch::channel(Renewals::default());
        let task = Arc::new(Task::spawn(keep(holder.clone(), note, report)));
        Self { holder, renewed, started: Instant::now(), task }
    }

    /// Waits for the first renewal, which should come before the broker registers.
    pub async fn held(&self) {
        drop(self.renewed.clone().wait_for(|renewals| renewals.last.is_some()).await);
    }

    /// When the last renewal succeeded, or else when the keeper started.
    pub fn last_contact(&self) -> Instant {
        self.renewed.borrow().last.unwrap_or(self.started)
    }

    /// Unlike a clone of the keeper, this does not keep the Lease alive.
    pub fn renewals(&self) -> watch::Receiver<Renewals> {
        self.renewed.clone()
    }

    /// Stops renewing, and says so in the Lease (rule 11). After an error the Lease expires by itself.
    pub async fn release(&self) -> Result<(), StoreError> {
        self.task.stop().await;
        self.holder.release().await
    }
}

async fn keep(holder: Holder, note: VolumeNote, report: watch::Sender<Renewals>) {
    let mut held = None;
    loop {
        let began = Instant::now();
        let pause = match holder.seize(&mut held, note.to_string()).await {
            Ok(()) => {
                report.send_modify(|renewals| renewals.last = Some(Instant::now()));
                holder.timing.renewal()
            }
            Err(_) => {
                report.send_modify(|renewals| renewals.failures += 1);
                holder.timing.retry()
            }
        };
        sleep_until(began + pause).await;
    }
}

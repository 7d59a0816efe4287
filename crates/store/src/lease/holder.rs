use std::sync::Arc;

use super::Timing;
use crate::{Lease, LeaseName, Store, StoreError, Versioned};

/// A conflict or two come from our own late writes, or from somebody's edit of a label.
const MAX_CONFLICTS: usize = 3;

/// One identity's reads and writes of one Lease.
#[derive(Clone)]
pub struct Holder {
    pub store: Arc<dyn Store>,
    pub name: LeaseName,
    pub identity: String,
    pub timing: Timing,
}

/// The Lease as it was last read or written. `None` if it did not exist.
pub type Seen = Option<Versioned<Lease>>;

impl Holder {
    pub async fn read(&self) -> Result<Seen, StoreError> {
        self.timing.patience().call(&*self.store, self.store.get_lease(&self.name)).await
    }

    pub fn holds(&self, lease: &Lease) -> bool {
        lease.holder.as_ref() == Some(&self.identity)
    }

    /// Takes or renews the Lease, if it is still as `seen`.
    pub async fn claim(&self, seen: &Seen, note: Option<String>) -> Result<Versioned<Lease>, StoreError> {
        self.write(seen, Some(self.identity.clone()), note).await
    }

    /// Takes or renews the Lease, whoever holds it. `held` spares the read, and is kept up to date.
    pub async fn seize(&self, held: &mut Seen, note: String) -> Result<(), StoreError> {
        for _ in 0..MAX_CONFLICTS {
            let seen = match held.take() {
                None => self.read().await?,
                known => known,
            };
            match self.claim(&seen, Some(note.clone())).await {
                Err(StoreError::Conflict) => {}
                written => return written.map(|lease| *held = Some(lease)),
            }
        }
        Err(StoreError::Conflict)
    }

    /// Leaves a Lease that another has taken alone.
    pub async fn release(&self) -> Result<(), StoreError> {
        for _ in 0..MAX_CONFLICTS {
            let Some(held) = self.read().await?.filter(|seen| self.holds(&seen.value)) else { return Ok(()) };
            let note = held.value.note.clone();
            match self.write(&Some(held), None, note).await {
                Err(StoreError::Conflict) => {}
                written => return written.map(drop),
            }
        }
        Err(StoreError::Conflict)
    }

    async fn write(
        &self,
        seen: &Seen,
        holder: Option<String>,
        note: Option<String>,
    ) -> Result<Versioned<Lease>, StoreError> {
        let renewals = seen.as_ref().map_or(0, |seen| seen.value.renewals).wrapping_add(1);
        let value = Lease { holder, duration: self.timing.duration, renewals, note };
        let write = self.store.write_lease(&self.name, seen.as_ref().map(|seen| &seen.version), &value);
        let version = self.timing.patience().call(&*self.store, write).await?;
        Ok(Versioned { version, value })
    }
}

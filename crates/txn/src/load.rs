//! Rebuilds a coordinator from its partition. Each record holds all of one id, so only the last of each counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use taffrail_metadata::Image;
use taffrail_protocol::batch::{Batch, BatchError};

use crate::call::Id;
use crate::transaction::Transaction;
use crate::{Coordinator, Now, records};

/// Serving without a record that we cannot read could undo a commit, so any such record stops the load.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the batch at offset {offset} is damaged: {error}")]
    Batch { offset: i64, error: BatchError },
    #[error("the record at offset {offset} is one that this version cannot read")]
    Record { offset: i64 },
}

#[derive(Default)]
pub struct Loader {
    transactions: BTreeMap<Id, Transaction>,
}

impl Loader {
    /// Takes the partition's committed batches, in order.
    pub fn replay(&mut self, batch: &Batch) -> Result<(), LoadError> {
        let damaged = |error| LoadError::Batch { offset: batch.header.base_offset(), error };
        batch.verify_crc().map_err(damaged)?;
        // Our batches are not compressed.
        for record in &batch.records(0).map_err(damaged)? {
            let record = record.map_err(damaged)?;
            let offset = record.offset;
            match records::read(record).ok_or(LoadError::Record { offset })? {
                (id, Some(transaction)) => drop(self.transactions.insert(id.into(), transaction)),
                (id, None) => drop(self.transactions.remove(id.as_str())),
            }
        }
        Ok(())
    }

    /// `epoch` is the partition's leader epoch, and `image` no older than the one that began it.
    pub fn finish<T>(self, image: Arc<Image>, epoch: i32, now: Now) -> Coordinator<T> {
        Coordinator::new(self.transactions, image, epoch, now)
    }
}

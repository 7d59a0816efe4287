//! The changes to the image that an engine asks for.

use std::sync::Arc;

use parking_lot::Mutex;
use taffrail_metadata::proposals::{self, Actor, Proposed};
use taffrail_metadata::{BrokerId, BrokerList, Deletion, Harm, Image, LogEnd, PartitionId, Record};
use taffrail_store::{Metadata, ProposeError};

use super::Input;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Isr { partition: PartitionId, based_on_epoch: i32, joining: Vec<Actor>, leaving: BrokerList },
    ConfirmSynced { partition: PartitionId, based_on_epoch: i32 },
    HandOver { partition: PartitionId, based_on_epoch: i32, to: BrokerId },
    ReportLogEnd { partition: PartitionId, leader_epoch: i32, end: LogEnd },
    Disown(PartitionId, Harm),
    ConfirmDeletions(Vec<Deletion>),
    Stop,
}

impl Change {
    fn propose(&self, image: &Image, me: Actor) -> Proposed {
        match self {
            Self::Isr { partition, based_on_epoch, joining, leaving } => {
                proposals::change_isr(image, me, *partition, *based_on_epoch, joining, leaving)
            }
            Self::ConfirmSynced { partition, based_on_epoch } => {
                proposals::confirm_synced(image, me, *partition, *based_on_epoch)
            }
            Self::HandOver { partition, based_on_epoch, to } => {
                proposals::hand_over(image, me, *partition, *based_on_epoch, *to)
            }
            Self::ReportLogEnd { partition, leader_epoch, end } => {
                proposals::report_log_end(image, me, *partition, *leader_epoch, *end)
            }
            Self::ConfirmDeletions(done) => proposals::confirm_deletions(image, me, done),
            Self::Disown(partition, harm) => proposals::disown(image, me, *partition, *harm),
            Self::Stop => proposals::stop(image, me),
        }
    }
}

/// Runs many changes as one proposal. Returns the records, and the changes that were refused.
fn run_changes(image: &Image, me: Actor, changes: &[Change]) -> (Vec<Record>, Vec<Change>) {
    let mut image = image.clone();
    let (mut records, mut refused) = (Vec::new(), Vec::new());
    for change in changes {
        match change.propose(&image, me) {
            Ok(more) => {
                more.iter().for_each(|record| image.apply(record));
                records.extend(more);
            }
            Err(_) => refused.push(change.clone()),
        }
    }
    (records, refused)
}

/// Queues `changes` as one proposal. Resolves to the inputs that tell the engine how it went.
pub fn submit(metadata: &Metadata, me: Actor, changes: Vec<Change>) -> impl Future<Output = Vec<Input>> + use<> {
    let refused = Arc::new(Mutex::new(Vec::new()));
    let (all, last_run) = (changes.clone(), refused.clone());
    let outcome = metadata.propose(move |image| {
        let (records, refused) = run_changes(image, me, &changes);
        *last_run.lock() = refused;
        Ok(records)
    });
    async move {
        match outcome.await {
            Ok(image) => vec![Input::Image(image), Input::Refused(std::mem::take(&mut *refused.lock()))],
            Err(ProposeError::Busy | ProposeError::Refused(_)) => vec![Input::Refused(all)],
            // The outcome stays unknown, and the process is about to end.
            Err(ProposeError::Halted(_) | ProposeError::Unknown) => Vec::new(),
        }
    }
}

//! Reads every replica below its own high watermark. Leaders and followers alike may show that to consumers.

use taffrail_broker::replica::View;
use taffrail_log::{FirstBatch, ReadError, Wait};
use taffrail_metadata::PartitionId;
use taffrail_protocol::batch::Batch;

use crate::Checked;
use crate::ledger::Identity;
use crate::world::{Event, Pid, World};

/// The batches from `from_offset` up to `below_offset`, or up to the first that cannot be read, with the reason.
pub fn read_batches(view: &View, mut from_offset: i64, below_offset: i64) -> (Vec<Batch>, Option<String>) {
    let mut batches = Vec::new();
    loop {
        let bytes = match view.reader.slice(from_offset, below_offset, 1 << 20, FirstBatch::Always, Wait::Block) {
            Ok(Some(slice)) => slice.read().map_err(|error| error.to_string()),
            Ok(None) if from_offset < below_offset && !is_gap(view, from_offset, below_offset) => {
                Err(format!("no batch is found from {from_offset} on"))
            }
            Ok(None) | Err(ReadError::Deleted) => return (batches, None),
            Err(ReadError::OutOfRange { start_offset }) => {
                from_offset = start_offset;
                continue;
            }
            Err(error) => Err(error.to_string()),
        };
        let whole = bytes.and_then(|bytes| {
            Batch::split(bytes).try_for_each(|batch| {
                let batch = batch.and_then(|batch| batch.verify_crc().map(|()| batch)).map_err(|e| e.to_string())?;
                from_offset = batch.header.next_offset();
                batches.push(batch);
                Ok(())
            })
        });
        if let Err(reason) = whole {
            return (batches, Some(reason));
        }
    }
}

/// A crash can set a high watermark back to just after a batch that compaction has removed.
fn is_gap(view: &View, from_offset: i64, below_offset: i64) -> bool {
    let first = view.reader.slice(from_offset, i64::MAX, 0, FirstBatch::Always, Wait::Block).ok().flatten();
    let first = first.and_then(|slice| Batch::split(slice.read().ok()?).next()?.ok());
    first.is_some_and(|batch| batch.header.base_offset() >= below_offset)
}

impl World {
    pub fn read_everywhere(&mut self) -> Checked {
        for pid in self.processes.keys().copied().collect::<Vec<Pid>>() {
            let Some(hosted) = self.running(pid).and_then(|running| running.hosted.clone()) else { continue };
            for (partition, _) in hosted.image.partitions() {
                if let Some(view) = hosted.view(partition) {
                    self.read(pid, partition, view)?;
                }
            }
        }
        self.after(10..=150, Event::Read);
        Ok(())
    }

    fn read(&mut self, pid: Pid, partition: PartitionId, view: &View) -> Checked {
        let (position, from_start) = (view.position(), self.one_in(300));
        let Some(running) = self.running(pid) else { return Ok(()) };
        let (broker, cursor) = (running.me.id, running.read_up_to.entry(partition).or_default());
        let (from_offset, stable_offset) = if from_start { (0, 0) } else { *cursor };
        if from_offset >= position.high_watermark {
            return Ok(());
        }
        *cursor = (position.high_watermark, position.last_stable_offset);
        self.read_transactions(partition, view, stable_offset)?;
        let (batches, fault) = read_batches(view, from_offset, position.high_watermark);
        if let Some(fault) = fault.filter(|fault| !fault.contains("simulated") && !self.ledger.was_damaged(broker)) {
            return Err(crate::Violation(format!("broker {broker} cannot read {partition}: {fault}")));
        }
        for batch in batches {
            let identity = Identity::of(&batch.header);
            self.ledger.committed(partition, batch.header.base_offset(), identity, position.leader_epoch)?;
        }
        Ok(())
    }

    /// No broker can be at a later one, so whatever is committed by now was committed by then.
    pub fn newest_leader_epoch(&self, partition: PartitionId) -> i32 {
        let images = self.processes.values().filter_map(|process| Some(process.running.as_ref()?.metadata.image()));
        images
            .chain([self.image()])
            .filter_map(|image| Some(image.partition(partition)?.leader_epoch))
            .max()
            .unwrap_or(0)
    }
}

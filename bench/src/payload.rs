//! One batch, built once and stamped anew for each send, so that making load costs little more than a checksum.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use bytes::{Bytes, BytesMut};
use crc_fast::CrcAlgorithm;
use taffrail_protocol::batch::{Batch, BatchBuilder, HEADER_BYTES};

const CRC_AT: usize = 17;
const CHECKSUMMED_FROM: usize = 21;
const BASE_SEQUENCE_AT: usize = 53;
/// The most that a record's lengths, deltas and attributes take in our batches.
const RECORD_OVERHEAD_BYTES: usize = 16;
const MARK_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct ProducerId {
    pub id: i64,
    pub epoch: i16,
}

/// What makes a batch unique: its partition, and how many batches came before it there.
#[derive(Clone, Copy)]
pub struct Place {
    pub partition: i32,
    pub number: u32,
    /// The transactions that ended before it. Each has left a marker, which takes an offset.
    pub markers: u32,
}

pub struct Payload {
    template: Batch,
    record_bytes: usize,
    pub transactional_id: Option<String>,
}

impl Payload {
    /// As many records of random bytes as fit in `batch_bytes`, and at least one.
    pub fn new(
        producer: ProducerId,
        transactional_id: Option<String>,
        record_bytes: usize,
        batch_bytes: usize,
    ) -> Result<Self> {
        ensure!(record_bytes >= MARK_BYTES, "a record must have {MARK_BYTES} bytes or more");
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64;
        let mut builder = BatchBuilder::default().producer(producer.id, producer.epoch, 0);
        if transactional_id.is_some() {
            builder = builder.transactional();
        }
        let (mut value, mut random) = (vec![0; record_bytes], fastrand::Rng::with_seed(1));
        loop {
            random.fill(&mut value);
            builder.push(now_ms, None, Some(&value), &[]);
            if HEADER_BYTES + builder.records_bytes() + record_bytes + RECORD_OVERHEAD_BYTES > batch_bytes {
                return Ok(Self { template: builder.build(), record_bytes, transactional_id });
            }
        }
    }

    pub fn records(&self) -> i64 {
        self.template.header.record_count().into()
    }

    /// The bytes of a batch's values, which are what throughput counts.
    pub fn value_bytes(&self) -> u64 {
        self.records() as u64 * self.record_bytes as u64
    }

    pub fn size_bytes(&self) -> usize {
        self.template.size_bytes()
    }

    pub fn base_offset(&self, place: Place) -> i64 {
        i64::from(place.number) * self.records() + i64::from(place.markers)
    }

    /// A buffer for [`Self::stamp`].
    pub fn buffer(&self) -> Bytes {
        self.template.to_bytes()
    }

    /// Rewrites `buffer` in place, unless somebody still holds a clone of it.
    pub fn stamp(&self, buffer: &mut Bytes, place: Place) {
        let mut batch = BytesMut::from(std::mem::take(buffer));
        batch[BASE_SEQUENCE_AT..][..4].copy_from_slice(&self.sequence(place).to_be_bytes());
        let mark_at = HEADER_BYTES + self.mark_at();
        batch[mark_at..][..MARK_BYTES].copy_from_slice(&mark(place));
        let crc = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &batch[CHECKSUMMED_FROM..]) as u32;
        batch[CRC_AT..CHECKSUMMED_FROM].copy_from_slice(&crc.to_be_bytes());
        *buffer = batch.freeze();
    }

    /// Fails unless `batch` is what was sent to `place`, at the offset where it belongs.
    pub fn check(&self, batch: &Batch, place: Place) -> Result<()> {
        let (Place { partition, number, .. }, header) = (place, &batch.header);
        let (expected, found) = (self.base_offset(place), header.base_offset());
        ensure!(found == expected, "partition {partition} has a batch at offset {found} where {expected} was due");
        let (sent, at) = (&self.template.body, self.mark_at());
        let intact = batch.body.len() == sent.len()
            && batch.body[..at] == sent[..at]
            && batch.body[at..][..MARK_BYTES] == mark(place)
            && header.producer_id() == self.template.header.producer_id()
            && header.base_sequence() == self.sequence(place)
            && batch.verify_crc().is_ok();
        ensure!(intact, "batch {number} of partition {partition} is not what was sent");
        Ok(())
    }

    fn sequence(&self, place: Place) -> i32 {
        self.base_offset(Place { markers: 0, ..place }) as i32 & i32::MAX
    }

    /// The mark ends the last value. Only that record's count of headers follows it.
    fn mark_at(&self) -> usize {
        self.template.body.len() - 1 - MARK_BYTES
    }
}

/// The size to ask of [`Payload::new`] for exactly this many records.
pub fn batch_bytes_for(records: usize, record_bytes: usize) -> usize {
    let mut builder = BatchBuilder::default();
    (0..records).for_each(|_| builder.push(0, None, Some(&vec![0; record_bytes]), &[]));
    HEADER_BYTES + builder.records_bytes() + RECORD_OVERHEAD_BYTES
}

fn mark(place: Place) -> [u8; MARK_BYTES] {
    (i64::from(place.partition) << 32 | i64::from(place.number)).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: Place = Place { partition: 3, number: 7, markers: 0 };

    fn payload(batch_bytes: usize) -> Payload {
        Payload::new(ProducerId { id: 5, epoch: 0 }, None, 200, batch_bytes).unwrap()
    }

    fn stored(payload: &Payload, sent_to: Place, base_offset: i64) -> Batch {
        let mut buffer = payload.buffer();
        payload.stamp(&mut buffer, sent_to);
        let mut batch = Batch::split(buffer).next().unwrap().unwrap();
        batch.stamp(base_offset, 0);
        batch
    }

    #[test]
    fn a_stamped_batch_is_well_formed_and_fills_its_size() {
        for (batch_bytes, records) in [(0, 1), (16_384, 78), (batch_bytes_for(200, 200), 200)] {
            let payload = payload(batch_bytes);
            let batch = stored(&payload, PLACE, 7 * records);
            payload.check(&batch, PLACE).unwrap();
            assert_eq!(i64::from(batch.header.base_sequence()), 7 * records);
            let plain = batch.records(0).unwrap();
            let lengths: Vec<_> = plain.iter().map(|record| record.unwrap().value.unwrap().len()).collect();
            assert_eq!(lengths, vec![200; records as usize]);
            assert!(records == 1 || batch.size_bytes() <= batch_bytes);
        }
    }

    #[test]
    fn stamping_reuses_the_buffer() {
        let payload = payload(16_384);
        let mut buffer = payload.buffer();
        let address = buffer.as_ptr();
        drop(buffer.clone());
        payload.stamp(&mut buffer, PLACE);
        assert_eq!(buffer.as_ptr(), address);
    }

    #[test]
    fn the_check_notices_a_lost_doubled_strayed_or_damaged_batch() {
        let payload = payload(16_384);
        let offset = payload.base_offset(PLACE);
        let mut damaged = stored(&payload, PLACE, offset);
        damaged.body = damaged.body.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == 100)).collect();
        for wrong in [
            stored(&payload, Place { number: 8, ..PLACE }, offset),
            stored(&payload, Place { number: 6, ..PLACE }, offset),
            stored(&payload, Place { partition: 2, ..PLACE }, offset),
            stored(&payload, PLACE, offset + 1),
            damaged,
        ] {
            assert!(payload.check(&wrong, PLACE).is_err(), "{:?}", wrong.header);
        }
    }
}

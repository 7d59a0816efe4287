//! The writer, its jobs and readers on real threads and real files.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use taffrail_log::{ChoreOutcome, FirstBatch, LogConfig, LogReader, ReadError, SyncOutcome, Wait};
use taffrail_protocol::batch::{Batch, BatchBuilder};

use crate::support::*;

/// A record that shows which offset it was made for.
fn batch_for(offset: i64, rng: &mut fastrand::Rng) -> Batch {
    let mut builder = BatchBuilder::default();
    builder.push(START_MS + offset, Some(&[rng.u8(..30)]), Some(&offset.to_be_bytes().repeat(rng.usize(1..40))), &[]);
    builder.build()
}

/// Returns how many records it checked.
fn read_until(stop: &AtomicBool, reader: &LogReader, mut rng: fastrand::Rng) -> usize {
    let mut count = 0;
    while !stop.load(Ordering::Relaxed) {
        thread::yield_now();
        let (offset, wait) =
            (reader.start_offset() + rng.i64(0..150), if rng.bool() { Wait::Never } else { Wait::Block });
        let slice = match reader.slice(offset, i64::MAX, rng.usize(..2000), FirstBatch::Always, wait) {
            Ok(Some(slice)) => slice,
            Ok(None) | Err(ReadError::OutOfRange { .. } | ReadError::WouldBlock) => continue,
            Err(error) => panic!("{error}"),
        };
        let Ok(bytes) = slice.read().inspect_err(|error| assert!(slice.is_truncated(), "{error}")) else { continue };
        let batches: Vec<_> = Batch::split(bytes).map(Result::unwrap).collect();
        assert!(batches[0].header.last_offset() >= offset);
        for row in rows(&batches) {
            assert!(row.value.unwrap().starts_with(&row.offset.to_be_bytes()));
            count += 1;
        }
        let found = reader.offset_for_time(START_MS + offset, i64::MAX).unwrap();
        assert!(found.is_none_or(|found| found.offset >= offset && found.timestamp_ms == START_MS + found.offset));
    }
    count
}

enum Done {
    Round(SyncOutcome),
    Chore(ChoreOutcome),
}

/// Stops the readers even if the writer panics.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn readers_see_right_records_through_truncation_retention_and_compaction() {
    let config = LogConfig {
        segment_bytes: 4000,
        index_interval_bytes: 300,
        retention_bytes: Some(15_000),
        compact: true,
        ..LogConfig::default()
    };
    let (mut bench, stop, mut rng) = (Bench::real(config), AtomicBool::new(false), fastrand::Rng::with_seed(1));
    bench.options.max_open_segments = 2;
    bench.open();
    let (reader, (done, outcomes)) = (bench.log(A).reader(), mpsc::channel());
    thread::scope(|scope| {
        let (stop, reader, stopper) = (&stop, &reader, StopOnDrop(&stop));
        let readers = [1, 2].map(|seed| scope.spawn(move || read_until(stop, reader, fastrand::Rng::with_seed(seed))));
        let mut out = 0;
        for step in 0..3000 {
            let (end_offset, now_ms) = (bench.log(A).end_offset(), START_MS + step * 50);
            bench.put(A, batch_for(end_offset, &mut rng));
            let committed = bench.log(A).high_watermark().max(end_offset - 25);
            let volume = bench.volume();
            volume.set_high_watermark(A, committed);
            volume.request_sync(A);
            match rng.u16(..600) {
                0..8 => volume.truncate(A, rng.i64(committed..=end_offset), now_ms).unwrap(),
                8 => volume.reset(A, committed, 0).unwrap(),
                _ => {}
            }
            if let Some((job, done)) = volume.begin_sync().zip(Some(done.clone())) {
                scope.spawn(move || done.send(Done::Round(job.run())).is_ok());
                out += 1;
            }
            while let Some((chore, done)) = volume.next_chore(now_ms).zip(Some(done.clone())) {
                scope.spawn(move || done.send(Done::Chore(chore.run(&mut |_| ControlFlow::Continue(())))).is_ok());
                out += 1;
            }
            // Now and then it waits, so that the jobs keep up however the threads are scheduled.
            while let Some(outcome) =
                if out > 0 && step % 20 == 19 { outcomes.recv().ok() } else { outcomes.try_recv().ok() }
            {
                out -= 1;
                match outcome {
                    Done::Round(outcome) => volume.finish_sync(outcome).unwrap(),
                    Done::Chore(outcome) => volume.finish_chore(outcome).unwrap(),
                };
            }
        }
        drop(stopper);
        assert!(readers.into_iter().map(|reader| reader.join().unwrap()).sum::<usize>() > 0);
    });
    let expected = read_all(bench.log(A));
    bench.close();
    assert_eq!((bench.open().shutdown_token, read_all(bench.log(A))), (Some(TOKEN), expected));
}

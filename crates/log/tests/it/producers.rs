//! Sequence numbers of idempotent producers.

use taffrail_log::{LogConfig, ProducerInfo, SequenceCheck};

use crate::support::*;

fn check(bench: &Bench, producer_id: i64, epoch: i16, sequence: i32, count: usize) -> SequenceCheck {
    bench.log(A).check_sequence(&sequenced(producer_id, epoch, sequence, count).header)
}

fn duplicate(base_offset: i64, last_offset: i64) -> SequenceCheck {
    SequenceCheck::Duplicate { base_offset, last_offset, timestamp_ms: -1 }
}

#[test]
fn a_first_sequence_other_than_zero_is_out_of_order_on_a_log_never_written_to() {
    let (mut bench, _) = Bench::simulated(1, LogConfig::default());
    assert_eq!(
        (check(&bench, 1, 0, 3, 1), check(&bench, 1, 0, 0, 1)),
        (SequenceCheck::OutOfOrder, SequenceCheck::Next)
    );
    assert_eq!(bench.log(A).check_sequence(&sized(1).header), SequenceCheck::Next);
    bench.put(A, sized(1));
    assert_eq!(check(&bench, 1, 0, 3, 1), SequenceCheck::UnknownProducer);
}

#[test]
fn the_last_five_batches_are_known_and_a_new_epoch_starts_at_zero() {
    let (mut bench, _) = Bench::simulated(1, LogConfig::default());
    (0..6).for_each(|number| drop(bench.put(A, sequenced(1, 4, number * 2, 2))));
    for (epoch, sequence, count, expected) in [
        (4, 12, 1, SequenceCheck::Next),
        (4, 13, 1, SequenceCheck::OutOfOrder),
        (4, 10, 2, duplicate(10, 11)),
        (4, 2, 2, duplicate(2, 3)),
        (4, 0, 2, SequenceCheck::OutOfOrder),
        (4, 10, 1, SequenceCheck::OutOfOrder),
        (3, 12, 1, SequenceCheck::StaleEpoch),
        (5, 12, 1, SequenceCheck::OutOfOrder),
        (5, 0, 2, SequenceCheck::Next),
    ] {
        assert_eq!(check(&bench, 1, epoch, sequence, count), expected, "{epoch} {sequence} {count}");
    }
    bench.put(A, sequenced(1, 5, 0, 2));
    assert_eq!(
        (check(&bench, 1, 5, 2, 2), check(&bench, 1, 4, 10, 2)),
        (SequenceCheck::Next, SequenceCheck::StaleEpoch)
    );
    let described = ProducerInfo {
        producer_id: 1,
        epoch: 5,
        last_sequence: 1,
        last_offset: 13,
        last_timestamp_ms: -1,
        coordinator_epoch: -1,
        transaction: None,
    };
    assert_eq!(bench.log(A).producers(), [described]);
}

#[test]
fn sequences_wrap_around() {
    let (mut bench, _) = Bench::simulated(1, LogConfig::default());
    bench.put(A, sequenced(1, 0, i32::MAX - 1, 2));
    bench.put(A, sequenced(2, 0, i32::MAX - 1, 5));
    assert_eq!((check(&bench, 1, 0, 0, 1), check(&bench, 2, 0, 3, 1)), (SequenceCheck::Next, SequenceCheck::Next));
    assert_eq!(check(&bench, 2, 0, i32::MAX - 1, 5), duplicate(2, 6));
}

#[test]
fn expiry_counts_from_the_append_whatever_the_records_timestamps() {
    let (mut bench, _) = Bench::simulated(1, LogConfig { producer_id_expiration_ms: 100_000, ..LogConfig::default() });
    bench.put(A, sequenced(1, 0, 0, 1));
    bench.wait(50_000);
    bench.put(A, sequenced(2, 0, 0, 1));
    bench.close();
    bench.open();
    bench.wait(49_000);
    assert_eq!(check(&bench, 1, 0, 0, 1), duplicate(0, 0));
    bench.wait(3000);
    assert_eq!(
        (check(&bench, 1, 0, 1, 1), check(&bench, 2, 0, 0, 1)),
        (SequenceCheck::UnknownProducer, duplicate(1, 1))
    );
}

#[test]
fn state_outlives_the_records_through_a_crash_and_a_truncation() {
    let config = LogConfig { segment_bytes: 200, retention_bytes: Some(150), ..LogConfig::default() };
    let (mut bench, disk) = Bench::simulated(1, config);
    bench.put(A, sequenced(1, 0, 0, 1));
    (0..3).for_each(|sequence| drop(bench.put(A, sequenced(2, 0, sequence, 1))));
    bench.commit(A);
    bench.put(A, sequenced(1, 1, 0, 1));
    assert_eq!((bench.wait(1000), bench.files(A, "log")), (vec![A], vec![2, 4]));
    disk.cut_power();
    bench.open();
    bench.volume().truncate(A, 3, START_MS).unwrap();
    assert_eq!((check(&bench, 1, 0, 0, 1), check(&bench, 2, 0, 2, 1)), (duplicate(0, 0), SequenceCheck::Next));
}

#[test]
fn at_a_limit_new_producers_wait_until_others_have_been_silent_for_ten_minutes() {
    let per_log = LogConfig { max_producers: 2, ..LogConfig::default() };
    let per_volume = LogConfig { max_volume_producers: 2, ..LogConfig::default() };
    for (config, other_log_has_room) in [(per_log, true), (per_volume, false)] {
        let (mut bench, _) = Bench::simulated(1, config);
        let admits = |bench: &mut Bench, id, producer_id, sequence| {
            let now_ms = bench.now_ms;
            bench.volume().admits_producer(id, &sequenced(producer_id, 0, sequence, 1).header, now_ms)
        };
        for producer_id in [1, 2] {
            assert!(admits(&mut bench, A, producer_id, 0));
            bench.put(A, sequenced(producer_id, 0, 0, 1));
        }
        bench.close();
        bench.open();
        bench.wait(590_000);
        assert!(!admits(&mut bench, A, 3, 0));
        assert_eq!(admits(&mut bench, B, 3, 0), other_log_has_room);
        assert!(admits(&mut bench, A, 2, 1) && admits(&mut bench, A, 3, -1) && admits(&mut bench, A, -1, -1));
        bench.put(A, sequenced(2, 0, 1, 1));
        bench.wait(20_000);
        assert!(admits(&mut bench, A, 3, 0));
        assert!(bench.log(A).producer(1).is_none() && bench.log(A).producer(2).is_some());
    }
}

#[test]
fn producers_that_are_gone_do_not_crowd_the_others_out() {
    let (mut bench, _) = Bench::simulated(1, LogConfig { max_volume_producers: 10, ..LogConfig::default() });
    for producer_id in 0..8 {
        bench.put(B, sequenced(producer_id, 0, 0, 1));
    }
    bench.volume().delete(B).unwrap();
    for producer_id in 0..5 {
        bench.put(A, sequenced(producer_id, 0, 0, 1));
        bench.wait(700_000);
    }
    assert_eq!(bench.log(A).producers().len(), 5);
}

#[test]
fn a_follower_that_is_crowded_forgets_early_too() {
    let (mut bench, _) = Bench::simulated(1, LogConfig { max_producers: 20, ..LogConfig::default() });
    for producer_id in 0..100 {
        bench.put(A, sequenced(producer_id, 0, 0, 1));
        bench.wait(60_000);
        assert!(bench.log(A).producers().len() <= 20);
    }
}

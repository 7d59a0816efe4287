//! What each request gets in each state.

use taffrail_metadata::Record;
use taffrail_protocol::ErrorCode as E;
use taffrail_protocol::batch::Verdict::{Abort, Commit};
use taffrail_txn::Protocol::{V1, V2};
use taffrail_txn::limits::{MAX_ID_BYTES, MAX_WAIT_MS};
use taffrail_txn::{Action, Answer, Producer};

use crate::harness::*;

fn ongoing() -> (Harness, Producer) {
    let mut h = Harness::new();
    let producer = h.init(None).unwrap();
    h.add(producer, &[0, 1]).unwrap();
    (h, producer)
}

fn bumped(producer: Producer, by: i16) -> Producer {
    Producer { epoch: producer.epoch + by, ..producer }
}

/// A producer with the last epoch that a client can have, and nothing open.
fn exhausted() -> (Harness, Producer) {
    let mut h = Harness::new();
    let first = h.init(None).unwrap();
    // While a batch is in flight, all the bumps share one record.
    h.commits_at_once = false;
    for _ in 1..i16::MAX {
        h.send(Action::Init { timeout_ms: TIMEOUT_MS, current: None, spare_id: None });
    }
    h.commits_at_once = true;
    h.commit_one();
    (h, Producer { epoch: i16::MAX - 1, ..first })
}

#[test]
fn an_end_that_is_late_or_repeated_gets_kafkas_answer() {
    const INVALID: Result<i16, E> = Err(E::INVALID_TXN_STATE);
    const FENCED: Result<i16, E> = Err(E::PRODUCER_FENCED);
    // How the last transaction ended; then the epoch that comes of an abort and a commit, in the former epoch and in
    // the present one.
    let cases = [
        (V1, None, [FENCED, FENCED, INVALID, INVALID]),
        (V1, Some(Abort), [FENCED, FENCED, Ok(0), INVALID]),
        (V1, Some(Commit), [FENCED, FENCED, INVALID, Ok(0)]),
        (V2, None, [FENCED, FENCED, Ok(1), INVALID]),
        (V2, Some(Abort), [Ok(0), INVALID, Ok(1), INVALID]),
        (V2, Some(Commit), [INVALID, Ok(0), Ok(1), INVALID]),
    ];
    for (protocol, ended, expected) in cases {
        let got = [(-1, Abort), (-1, Commit), (0, Abort), (0, Commit)].map(|(by, verdict)| {
            let (mut h, mut producer) = ongoing();
            producer = ended.map_or(Ok(producer), |verdict| h.end(producer, verdict, protocol)).unwrap();
            if ended.is_none() {
                producer = h.init(Some(producer)).unwrap();
            }
            h.fail_over();
            h.end(bumped(producer, by), verdict, protocol).map(|next| next.epoch - producer.epoch)
        });
        assert_eq!(got, expected, "{protocol:?} after {ended:?}");
    }
}

#[test]
fn a_producer_can_bump_its_own_epoch_and_repeat_that_until_it_is_replaced() {
    let (mut h, first) = ongoing();
    let second = h.init(Some(first)).unwrap();
    h.fail_over();
    assert_eq!((second, h.init(Some(first))), (bumped(first, 1), Ok(second)));
    let successor = h.init(None).unwrap();
    h.add(successor, &[0]).unwrap();
    for zombie in [first, second, Producer { id: 1, ..successor }] {
        assert_eq!(h.init(Some(zombie)), Err(E::PRODUCER_FENCED));
    }
    assert_eq!(h.state(), "Ongoing");
    assert_eq!(h.add(Producer { id: 1, ..successor }, &[0]), Err(E::INVALID_PRODUCER_ID_MAPPING));
}

#[test]
fn a_replaced_producer_cannot_take_the_epoch_of_its_abort() {
    let (mut h, old) = ongoing();
    h.marks_at_once = false;
    let action = h.init_action(None);
    h.send(action);
    assert_eq!((h.orders[0].marker.verdict, h.orders[0].marker.producer_epoch), (Abort, old.epoch + 1));
    assert_eq!([h.end(old, Abort, V2), h.init(Some(old))], [Err(E::PRODUCER_FENCED); 2]);
}

#[test]
fn the_last_epoch_leads_to_a_new_producer_id() {
    let (mut h, last) = exhausted();
    let log = h.log.clone();
    h.add(last, &[0]).unwrap();
    assert_eq!(
        h.call(Action::End { producer: last, verdict: Commit, protocol: V2, spare_id: None }),
        Err(E::COORDINATOR_LOAD_IN_PROGRESS)
    );
    h.marks_at_once = false;
    let next = h.end(last, Commit, V2).unwrap();
    assert!(next.id != last.id && next.epoch == 0);
    assert_eq!((h.orders[0].marker.producer_id, h.orders[0].marker.producer_epoch), (last.id, i16::MAX));
    h.marks_at_once = true;
    (0..2).for_each(|_| h.fail_over());
    assert_eq!((h.end(last, Commit, V2), h.add(next, &[0])), (Ok(next), Ok(())));

    h.log = log;
    h.fail_over();
    h.add(last, &[0]).unwrap();
    h.advance(TIMEOUT_MS as u64);
    assert_eq!([h.end(last, Abort, V2), h.end(bumped(last, 1), Abort, V2)], [Err(E::PRODUCER_FENCED); 2]);
    let next = h.init(Some(last)).unwrap();
    assert_eq!((next.epoch, h.init(Some(last))), (0, Ok(next)));
}

#[test]
fn a_timeout_counts_from_the_first_partition_across_a_failover() {
    let (mut h, producer) = ongoing();
    h.advance(TIMEOUT_MS as u64 / 2);
    h.add(producer, &[2]).unwrap();
    h.fail_over();
    h.advance(TIMEOUT_MS as u64 / 2 - 1);
    assert_eq!(h.state(), "Ongoing");
    h.advance(1);
    assert_eq!((h.state(), h.end(producer, Commit, V1)), ("CompleteAbort".into(), Err(E::PRODUCER_FENCED)));
    assert_eq!(h.end(producer, Abort, V2), Ok(bumped(producer, 1)));
}

#[test]
fn an_unused_id_expires_but_never_with_a_transaction() {
    let (mut h, producer) = ongoing();
    h.set("transactional.id.expiration.ms", 1000);
    h.advance(5000);
    h.marks_at_once = false;
    h.end(producer, Commit, V1).unwrap();
    h.advance(5000);
    h.marks_at_once = true;
    h.fail_over();
    h.advance(999);
    assert_eq!(h.state(), "CompleteCommit");
    h.set("transactional.id.expiration.ms", 500);
    h.advance(0);
    h.fail_over();
    assert_eq!((h.add(producer, &[0]), h.coordinator.next_wake_ms()), (Err(E::INVALID_PRODUCER_ID_MAPPING), None));
    let next = h.init(Some(producer)).unwrap();
    assert!(next.id != producer.id && h.init(Some(producer)) == Ok(next));
}

#[test]
fn the_next_transaction_waits_for_the_markers_but_not_for_long() {
    let (mut h, producer) = ongoing();
    h.marks_at_once = false;
    h.end(producer, Commit, V1).unwrap();
    let early = h.send(add(producer, &[2]));
    h.advance(MAX_WAIT_MS);
    assert_eq!(h.answer(early), Err(E::CONCURRENT_TRANSACTIONS));

    let (late, written) = (h.send(add(producer, &[2])), h.log.len());
    let verified = h.send(Action::Verify { producer, partitions: vec![partition(0), partition(2)] });
    std::mem::take(&mut h.orders).iter().for_each(|order| h.answer_order(order, E::NONE));
    assert_eq!((h.answer(late).is_ok(), h.answer(verified)), (true, Ok(Answer::Outside(vec![partition(0)]))));
    assert_eq!((h.log.len(), h.log[written].header.record_count()), (written + 1, 1));
}

#[test]
fn a_marker_is_sent_until_the_last_order_for_each_partition_succeeds() {
    let (mut h, producer) = ongoing();
    h.marks_at_once = false;
    h.end(producer, Commit, V1).unwrap();
    let [first, second] = Vec::from(std::mem::take(&mut h.orders)).try_into().unwrap();
    assert_eq!([first.broker, second.broker], [0, 1]);
    h.answer_order(&second, E::NOT_ENOUGH_REPLICAS);
    h.advance(1000);
    let again = h.orders.pop_front().unwrap();
    assert_eq!((&again.partitions, h.orders.len()), (&second.partitions, 0));
    h.answer_order(&again, E::NONE);

    h.begin_leader_epoch(0);
    h.answer_order(&first, E::NONE);
    assert_eq!((h.state(), &h.orders[0].partitions), ("PrepareCommit".into(), &vec![(partition(0), 1)]));
    h.apply(&Record::DeleteTopic { topic: TOPIC });
    assert_eq!(h.state(), "CompleteCommit");
}

#[test]
fn limits_are_refused_by_name() {
    let mut h = Harness::new();
    h.set("transaction.max.ids.per.partition", 1);
    let long = "x".repeat(MAX_ID_BYTES);
    let errors = ["", &(long.clone() + "x"), &long, "another"].map(|id| {
        let action = h.init_action(None);
        let ticket = h.send_for(id, action);
        h.answer(ticket).err()
    });
    assert_eq!(errors, [Some(E::INVALID_REQUEST), Some(E::INVALID_REQUEST), None, Some(E::POLICY_VIOLATION)]);
    let (mut h, producer) = ongoing();
    assert_eq!(h.add(producer, &[2, 4]), Err(E::UNKNOWN_TOPIC_OR_PARTITION));
}

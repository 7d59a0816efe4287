//! Broker 0 leads the partition, and broker 1 is the coordinator.

use taffrail_log::{FirstBatch, Wait};
use taffrail_metadata::TRANSACTIONS_TOPIC;
use taffrail_txn::Protocol;

use super::*;
use crate::replica::txn::wire::Mark;

const PRODUCER_ID: i64 = 5;
/// The session that the coordinator has dialled.
const INBOUND: SessionId = 11;

impl Script {
    fn with_coordinator() -> Self {
        let (mut script, id, assignment) = (Self::leading(), Uuid::from_u128(8), vec![[1][..].into()]);
        script.commit(&Record::CreateTopic {
            id,
            name: TRANSACTIONS_TOPIC.into(),
            configs: BTreeMap::new(),
            assignment,
        });
        script.connect(INBOUND, 1, Direction::Inbound);
        script
    }

    fn write_in_transaction(&mut self, sequence: i32) -> oneshot::Receiver<Vec<Outcome>> {
        self.write_in_epoch(0, sequence)
    }

    fn write_in_epoch(&mut self, epoch: i16, sequence: i32) -> oneshot::Receiver<Vec<Outcome>> {
        let batch = transactional(epoch, sequence);
        let (writes, (reply, outcomes)) =
            (vec![Write { partition: FIRST, batch, leader_epoch: None }], oneshot::channel());
        let claim = Claim { transactional_id: "id".into(), protocol: Protocol::V1 };
        let write = TxnInput::Write { claim, writes, acks: Acks::Leader, timeout_ms: 60_000, reply };
        self.engine.handle(Input::Transaction(write), self.now);
        self.flush();
        outcomes
    }

    /// The tickets of the questions since the last call.
    fn questions(&mut self) -> Vec<u64> {
        let ticket = |(_, message)| match message {
            Message::Transaction(TxnMessage::Enlist(enlist)) => Some(enlist.ticket),
            _ => None,
        };
        self.sent.drain(..).filter_map(ticket).collect()
    }

    fn answer(&mut self, ticket: u64, coordinator_epoch: i32, error: ErrorCode) {
        self.receive(1, Message::Transaction(TxnMessage::Answer { ticket, coordinator_epoch, errors: vec![error.0] }));
    }

    fn mark(&mut self, session: SessionId, coordinator_epoch: i32, leader_epoch: i32) {
        let partitions = vec![(FIRST, leader_epoch)];
        let mark = Mark {
            ticket: 0,
            producer_id: PRODUCER_ID,
            producer_epoch: 0,
            coordinator_epoch,
            commits: true,
            partitions,
        };
        self.receive(session, Message::Transaction(TxnMessage::Mark(mark)));
    }
}

fn transactional(epoch: i16, sequence: i32) -> Batch {
    let mut batch = BatchBuilder::default().producer(PRODUCER_ID, epoch, sequence).transactional();
    batch.push(0, None, None, &[]);
    batch.build()
}

fn error_of(mut outcomes: oneshot::Receiver<Vec<Outcome>>) -> ErrorCode {
    outcomes.try_recv().unwrap()[0].error
}

#[test]
fn only_the_first_write_asks_and_those_behind_it_wait() {
    let mut leader = Script::with_coordinator();
    let held = [0, 1].map(|sequence| leader.write_in_transaction(sequence));
    let [ticket] = leader.questions()[..] else { panic!() };
    assert_eq!(leader.end_offset(), 0);
    leader.answer(ticket, 0, ErrorCode::NONE);
    assert_eq!((held.map(error_of), error_of(leader.write_in_transaction(2))), ([ErrorCode::NONE; 2], ErrorCode::NONE));
    assert_eq!((leader.end_offset(), leader.questions()), (3, vec![]));
}

#[test]
fn a_marker_voids_the_answer_that_it_has_overtaken() {
    let mut leader = Script::with_coordinator();
    let write = leader.write_in_transaction(0);
    leader.mark(INBOUND, 0, 0);
    let [before, after] = leader.questions()[..] else { panic!() };
    leader.answer(before, 0, ErrorCode::NONE);
    leader.answer(after, 0, ErrorCode::TRANSACTION_ABORTABLE);
    assert_eq!((error_of(write), leader.end_offset()), (ErrorCode::TRANSACTION_ABORTABLE, 1));
}

#[test]
fn a_replaced_coordinator_can_neither_vouch_nor_mark() {
    let mut leader = Script::with_coordinator();
    leader.mark(INBOUND, 4, 0);
    let write = leader.write_in_transaction(0);
    let [ticket] = leader.questions()[..] else { panic!() };
    leader.answer(ticket, 3, ErrorCode::NONE);
    leader.mark(INBOUND, 3, 0);
    assert_eq!((error_of(write), leader.end_offset()), (ErrorCode::NOT_ENOUGH_REPLICAS, 1));
}

#[test]
fn a_marker_for_another_leader_epoch_or_from_a_replaced_session_is_not_written() {
    let mut leader = Script::with_coordinator();
    leader.mark(INBOUND, 0, 1);
    leader.connect(INBOUND + 1, 1, Direction::Inbound);
    leader.mark(INBOUND, 0, 0);
    assert_eq!(leader.end_offset(), 0);
    leader.mark(INBOUND + 1, 0, 0);
    assert_eq!(leader.end_offset(), 1);
}

#[test]
fn held_writes_get_a_definite_answer_when_the_coordinator_or_the_leadership_is_lost() {
    let mut leader = Script::with_coordinator();
    let write = leader.write_in_transaction(0);
    leader.engine.handle(Input::SessionDown { session: 1 }, leader.now);
    assert_eq!([write, leader.write_in_transaction(1)].map(error_of), [ErrorCode::NOT_ENOUGH_REPLICAS; 2]);

    leader.connect(3, 1, Direction::Outbound);
    let write = leader.write_in_transaction(0);
    leader.commit(&Record::DeleteTopic { topic: TOPIC });
    assert_eq!(error_of(write), ErrorCode::NOT_LEADER_OR_FOLLOWER);
}

#[test]
fn a_transaction_that_has_lost_its_marker_is_aborted_before_a_later_epoch_writes() {
    let mut leader = Script::with_coordinator();
    for epoch in [0, 1] {
        let write = leader.write_in_epoch(epoch, 0);
        let [ticket] = leader.questions()[..] else { panic!() };
        leader.answer(ticket, 0, ErrorCode::NONE);
        assert_eq!(error_of(write), ErrorCode::NONE);
    }
    let reader = &leader.hosted.as_ref().unwrap().view(FIRST).unwrap().reader;
    let (slice, aborted) = reader.committed_slice(0, 9, 1000, FirstBatch::Always, Wait::Block).unwrap().unwrap();
    assert_eq!((aborted[0].first_offset, aborted[0].last_offset, slice.next_offset), (0, 1, 3));
}

#[test]
fn a_first_write_keeps_its_place_through_a_handover_that_is_given_up() {
    let mut leader = Script::with_coordinator();
    let first = leader.write_in_transaction(0);
    leader.engine.handle(Input::Drain, leader.now);
    let second = leader.write_in_transaction(1);
    let [ticket] = leader.questions()[..] else { panic!() };
    leader.answer(ticket, 0, ErrorCode::NONE);
    assert_eq!(leader.end_offset(), 0);
    leader.wait(1000);
    assert_eq!([first, second].map(error_of), [ErrorCode::NONE; 2]);
}

#[test]
fn a_copy_that_waits_for_a_marker_which_the_leader_may_have_removed_starts_afresh() {
    let mut follower = Script::of(1);
    follower.connect(1, 0, Direction::Inbound);
    let purged = || match offer(0, 200) {
        Message::Offer(offer) => Message::Offer(Offer { purged_below: 100, ..offer }),
        other => other,
    };
    follower.receive(1, purged());
    let (mut batch, marks) = (transactional(0, 0), Marks { purged_below: 100, ..Marks::default() });
    batch.stamp(0, 0);
    let payload = Payload::Batches(vec![batch]);
    follower.receive(1, Message::Append(Append { partition: FIRST, leader_epoch: 0, from_offset: 0, marks, payload }));
    assert_eq!(follower.end_offset(), 1);
    follower.receive(1, purged());
    assert_eq!(follower.end_offset(), 0);
}

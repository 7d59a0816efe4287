//! Short scripts against one engine, for races that random histories seldom reach.

mod transactions;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use taffrail_log::{Chore, Disk, SimDisk, Volume, VolumeOptions};
use taffrail_metadata::proposals::Actor;
use taffrail_metadata::{BrokerId, Election, Endpoint, Image, PartitionId, Record, Registration, Trust};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Batch, BatchBuilder, Compression};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::message::{Append, Marks, Offer};
use super::*;
use crate::clock::Now;

const TOPIC: Uuid = Uuid::from_u128(7);
const FIRST: PartitionId = PartitionId { topic: TOPIC, index: 0 };
const SECOND: PartitionId = PartitionId { topic: TOPIC, index: 1 };

/// One of three brokers. Broker 0 leads both partitions, and its syncs finish at once.
struct Script {
    engine: Engine,
    disk: SimDisk,
    image: Image,
    now: Now,
    hosted: Option<Arc<Hosted>>,
    sent: Vec<(SessionId, Message)>,
    proposed: Vec<Change>,
    hung_up: Vec<SessionId>,
    chores: Vec<Chore>,
}

fn actor(id: BrokerId) -> Actor {
    Actor { id, epoch: i64::from(id) + 1 }
}

fn batch(value_bytes: usize) -> Batch {
    let mut batch = BatchBuilder::new(Compression::None);
    batch.push(0, None, Some(&vec![0; value_bytes]), &[]);
    batch.build()
}

fn holding(start_offset: i64, end_offset: i64) -> Progress {
    Progress { start_offset, synced_offset: end_offset, end_offset }
}

impl Script {
    fn of(me: BrokerId) -> Self {
        let mut image = Image::new(Uuid::nil());
        for broker in 0..3 {
            let registration = Box::new(Registration {
                incarnation: Uuid::nil(),
                volume: Uuid::nil(),
                claim: None,
                peer: Endpoint { host: String::new(), port: 0 },
                listeners: BTreeMap::new(),
                rack: None,
                max_format_level: 1,
            });
            image.apply(&Record::Register { broker, registration, trust: Trust::Blank });
        }
        let assignment = vec![[0, 1, 2][..].into(); 2];
        image.apply(&Record::CreateTopic { id: TOPIC, name: "t".into(), configs: BTreeMap::new(), assignment });
        let options = VolumeOptions { journal_bytes: 1 << 20, journal_growth: 1, ..Default::default() };
        let disk = SimDisk::new(0);
        let (volume, _) = Volume::open_with(Arc::new(disk.clone()), "/logs", options, 0).unwrap();
        let engine = Engine::new(actor(me), volume, Arc::new(image.clone()), Now::default());
        let (hosted, sent, proposed, hung_up, chores) = Default::default();
        let mut script = Self { engine, disk, image, now: Now::default(), hosted, sent, proposed, hung_up, chores };
        script.flush();
        script
    }

    /// Broker 0, with both followers joined on sessions 1 and 2.
    fn leading() -> Self {
        let mut script = Self::of(0);
        for follower in 1..3 {
            script.connect(follower as SessionId, follower, Direction::Outbound);
            script.flush();
            for partition in [FIRST, SECOND] {
                script.receive(
                    follower as SessionId,
                    Message::Joined { partition, leader_epoch: 0, progress: holding(0, 0) },
                );
            }
        }
        script
    }

    /// Broker 1, which has one record from broker 0 on session 1.
    fn following() -> Self {
        let mut script = Self::of(1);
        script.connect(1, 0, Direction::Inbound);
        script.receive(1, offer(0, 10));
        script.receive(1, append(0));
        script
    }

    fn flush(&mut self) {
        let mut synced = false;
        for effect in self.engine.flush(self.now) {
            match effect {
                Effect::Publish(hosted) => self.hosted = Some(hosted),
                Effect::Send { session, messages } => self.sent.extend(messages.into_iter().map(|m| (session, m))),
                Effect::HangUp(session) => self.hung_up.push(session),
                Effect::Propose(changes) => self.proposed.extend(changes),
                Effect::Sync(job) => {
                    self.engine.handle(Input::Synced(job.run()), self.now);
                    synced = true;
                }
                Effect::Read(job) => self.engine.handle(Input::ReadDone(job.run()), self.now),
                Effect::Chore(chore) => self.chores.push(chore),
                Effect::Fail(reason) => panic!("{reason}"),
            }
        }
        if synced {
            self.flush();
        }
    }

    fn do_chores(&mut self) {
        while let Some(chore) = self.chores.pop() {
            self.engine.handle(Input::ChoreDone(chore.run(&mut |_| ControlFlow::Continue(()))), self.now);
            self.flush();
        }
    }

    fn wait(&mut self, duration_ms: u64) {
        self.now.monotonic_ms += duration_ms;
        self.flush();
    }

    fn connect(&mut self, session: SessionId, peer: BrokerId, direction: Direction) {
        self.engine.handle(Input::SessionUp { session, peer: actor(peer), direction }, self.now);
    }

    fn receive(&mut self, session: SessionId, message: Message) {
        self.engine.handle(Input::Received { session, messages: vec![message] }, self.now);
        self.flush();
    }

    fn both_acknowledge(&mut self, partition: PartitionId, progress: Progress) {
        (1..3).for_each(|session| self.receive(session, Message::Ack { partition, leader_epoch: 0, progress }));
    }

    fn commit(&mut self, record: &Record) {
        self.image.apply(record);
        self.image.sequence += 1;
        self.engine.handle(Input::Image(Arc::new(self.image.clone())), self.now);
        self.flush();
    }

    fn write(&mut self, partition: PartitionId, value_bytes: usize) -> oneshot::Receiver<Vec<Outcome>> {
        let (writes, (reply, outcomes)) =
            (vec![Write { partition, batch: batch(value_bytes), leader_epoch: None }], oneshot::channel());
        self.engine.handle(Input::Write { writes, acks: Acks::All, timeout_ms: 60_000, reply }, self.now);
        outcomes
    }

    fn view(&self) -> Arc<View> {
        self.hosted.as_ref().unwrap().view(FIRST).unwrap().clone()
    }

    fn end_offset(&self) -> i64 {
        self.view().position().end_offset
    }
}

fn offer(leader_epoch: i32, end_offset: i64) -> Message {
    Message::Offer(Offer {
        partition: FIRST,
        leader_epoch,
        image_sequence: 0,
        start_offset: 0,
        end_offset,
        purged_below: 0,
        epochs: vec![(0, 0)],
    })
}

fn append(from_offset: i64) -> Message {
    let mut batch = batch(1);
    batch.stamp(from_offset, 0);
    let payload = Payload::Batches(vec![batch]);
    Message::Append(Append { partition: FIRST, leader_epoch: 0, from_offset, marks: Marks::default(), payload })
}

#[test]
fn a_late_offer_neither_cuts_acknowledged_records_nor_takes_the_stream() {
    let mut follower = Script::of(1);
    follower.connect(1, 0, Direction::Inbound);
    follower.connect(2, 0, Direction::Inbound);
    follower.receive(2, offer(0, 1));
    (0..3).for_each(|offset| follower.receive(2, append(offset)));
    follower.receive(1, offer(0, 1));
    follower.receive(2, append(3));
    follower.receive(2, offer(0, 1));
    assert_eq!((follower.end_offset(), &follower.hung_up[..]), (4, &[1][..]));
}

#[test]
fn a_follower_starts_afresh_unless_it_is_sure_to_get_every_tombstone_for_its_values() {
    let mut follower = Script::of(1);
    follower.connect(1, 0, Direction::Inbound);
    // Each step: how far the leader has purged, where our log ends once we have heard that, and how many records follow.
    let steps = [(0, 0, 3), (3, 3, 0), (6, 0, 2), (6, 2, 0), (1, 0, 2), (2, 2, 0)];
    for (purged_below, end_offset, count) in steps {
        let Message::Offer(plain) = offer(0, 10) else { unreachable!() };
        follower.receive(1, Message::Offer(Offer { purged_below, ..plain }));
        assert_eq!(follower.end_offset(), end_offset, "purged below {purged_below}");
        for offset in end_offset..end_offset + count {
            let Message::Append(plain) = append(offset) else { unreachable!() };
            follower.receive(1, Message::Append(Append { marks: Marks { purged_below, ..plain.marks }, ..plain }));
        }
    }
    // The leader may purge between its offer and our answer.
    let Message::Append(plain) = append(2) else { unreachable!() };
    follower.receive(1, Message::Append(Append { marks: Marks { purged_below: 9, ..plain.marks }, ..plain }));
    assert_eq!(follower.end_offset(), 2);
    assert!(follower.sent.iter().any(|(_, message)| matches!(message, Message::Rejoin { .. })));
}

#[test]
fn a_readers_bounds_outlast_appends_but_not_a_fresh_copy() {
    let mut follower = Script::following();
    let view = follower.view();
    let earlier = view.position();
    follower.receive(1, append(1));
    assert!(view.continues(earlier));

    let (Message::Offer(offer), Message::Append(append)) = (offer(0, 10), append(0)) else { unreachable!() };
    follower.receive(1, Message::Offer(Offer { purged_below: 6, ..offer }));
    follower.receive(1, Message::Append(Append { marks: Marks { purged_below: 6, ..append.marks }, ..append }));
    assert_eq!(follower.end_offset(), earlier.end_offset);
    assert!(!view.continues(earlier));
}

#[test]
fn a_follower_stops_serving_as_its_log_is_cut_and_not_a_round_later() {
    let mut follower = Script::following();
    let view = follower.view();
    let Message::Offer(offer) = offer(0, 10) else { unreachable!() };
    let messages = vec![Message::Offer(Offer { purged_below: 6, ..offer })];
    follower.engine.handle(Input::Received { session: 1, messages }, follower.now);
    assert_eq!((view.position().serving, view.position().end_offset), (Serving::No, 0));
}

#[test]
fn a_damaged_leader_sends_the_batches_before_the_damage_by_themselves() {
    let mut leader = Script::leading();
    (0..4).for_each(|_| drop(leader.write(FIRST, 100)));
    leader.flush();
    let segment = Path::new("/logs").join(context::log_id(FIRST).to_string()).join(format!("{:020}.log", 0));
    let batch_bytes = leader.disk.size_bytes(&segment).unwrap() / 4;
    leader.disk.corrupt(&segment, 3 * batch_bytes - 1).unwrap();
    leader.receive(1, Message::BadChecksum { partition: FIRST, from_offset: 0 });
    leader.do_chores();

    leader.connect(3, 1, Direction::Outbound);
    leader.flush();
    leader.receive(3, Message::Joined { partition: FIRST, leader_epoch: 0, progress: holding(0, 0) });
    let slices = leader.sent.iter().filter_map(|(session, message)| match message {
        Message::Append(Append { from_offset, payload: Payload::File(slice), .. }) if *session == 3 => {
            Some(*from_offset..slice.next_offset)
        }
        _ => None,
    });
    assert_eq!(slices.collect::<Vec<_>>(), [0..2, 2..4]);
}

#[test]
fn after_a_change_to_disk_a_leader_confirms_only_what_its_whole_isr_has_synced() {
    let mut leader = Script::leading();
    let set =
        |value: &str| Record::SetTopicConfigs { topic: TOPIC, configs: [("durability".into(), value.into())].into() };
    leader.commit(&set("Replicated"));
    drop(leader.write(FIRST, 1));
    leader.both_acknowledge(FIRST, Progress { synced_offset: 0, ..holding(0, 1) });
    leader.commit(&set("Disk"));
    let confirmed = |partition| Change::ConfirmSynced { partition, based_on_epoch: 2 };
    leader.receive(1, Message::Ack { partition: FIRST, leader_epoch: 0, progress: holding(0, 1) });
    assert_eq!(leader.proposed, [confirmed(SECOND)]);
    leader.receive(2, Message::Ack { partition: FIRST, leader_epoch: 0, progress: holding(0, 1) });
    assert_eq!(leader.proposed, [confirmed(SECOND), confirmed(FIRST)]);
}

#[test]
fn writes_that_meet_a_reconnect_do_not_use_up_the_new_window() {
    let mut leader = Script::leading();
    leader.engine.handle(Input::SessionDown { session: 1 }, leader.now);
    leader.connect(3, 1, Direction::Outbound);
    (0..200).for_each(|_| drop(leader.write(FIRST, 30_000)));
    leader.flush();
    leader.receive(3, Message::Joined { partition: FIRST, leader_epoch: 0, progress: holding(0, 0) });
    let has_records = |message: &Message| matches!(message, Message::Append(append) if append.payload.size_bytes() > 0);
    assert!(leader.sent.iter().any(|(session, message)| *session == 3 && has_records(message)));
}

#[test]
fn a_trim_of_several_partitions_waits_for_each() {
    let mut leader = Script::leading();
    for partition in [FIRST, SECOND] {
        drop(leader.write(partition, 1));
        leader.both_acknowledge(partition, holding(0, 1));
    }
    let (trims, (reply, mut outcomes)) =
        ([FIRST, SECOND].map(|partition| Trim { partition, offset: None }), oneshot::channel());
    leader.engine.handle(Input::Trim { trims: trims.into(), timeout_ms: 60_000, reply }, leader.now);
    (0..3).for_each(|_| leader.both_acknowledge(FIRST, holding(1, 1)));
    assert!(outcomes.try_recv().is_err());
    leader.both_acknowledge(SECOND, holding(1, 1));
    let starts: Vec<_> = outcomes.try_recv().unwrap().iter().map(|o| (o.error, o.log_start_offset)).collect();
    assert_eq!(starts, [(ErrorCode::NONE, 1); 2]);
}

#[test]
fn a_deposed_leader_does_not_call_a_parked_write_failed() {
    let mut leader = Script::leading();
    let mut parked = leader.write(FIRST, 1);
    leader.commit(&Record::Elect { partition: FIRST, leader: 1, election: Election::InSync });
    assert_eq!(parked.try_recv().unwrap(), [Outcome::failed(ErrorCode::REQUEST_TIMED_OUT)]);
    assert_eq!(leader.write(FIRST, 1).try_recv().unwrap(), [Outcome::failed(ErrorCode::NOT_LEADER_OR_FOLLOWER)]);
}

#[test]
fn a_stopping_leader_holds_writes_but_does_not_make_them_wait_for_the_store() {
    let mut leader = Script::leading();
    leader.engine.handle(Input::Drain, leader.now);
    let mut held = leader.write(FIRST, 1);
    leader.wait(100);
    assert_eq!((leader.end_offset(), &leader.proposed[..]), (0, &[Change::Stop][..]));
    leader.wait(400);
    leader.both_acknowledge(FIRST, holding(0, 1));
    assert_eq!(held.try_recv().unwrap()[0].error, ErrorCode::NONE);
}

#[test]
fn a_leader_tries_handing_over_before_it_shrinks_the_isr_below_min_isr() {
    let mut leader = Script::leading();
    drop(leader.write(FIRST, 1));
    leader.flush();
    leader.wait(9_900);
    assert_eq!(leader.proposed, []);
    leader.wait(100);
    let refused = std::mem::take(&mut leader.proposed);
    assert_eq!(refused, [Change::HandOver { partition: FIRST, based_on_epoch: 0, to: 1 }]);
    leader.engine.handle(Input::Refused(refused), leader.now);
    leader.flush();
    leader.wait(1_000);
    let leaving = [1, 2][..].into();
    assert_eq!(leader.proposed, [Change::Isr { partition: FIRST, based_on_epoch: 0, joining: Vec::new(), leaving }]);
}

#[test]
fn idle_partitions_send_nothing_and_need_no_tick() {
    let mut leader = Script::leading();
    drop(leader.write(FIRST, 1));
    leader.both_acknowledge(FIRST, holding(0, 1));
    (0..3).for_each(|_| leader.wait(1_000));
    leader.sent.clear();
    leader.wait(60_000);
    assert!(leader.sent.is_empty() && leader.proposed.is_empty());
    assert_eq!(leader.engine.next_wake_ms(), leader.now.monotonic_ms + 1_000);
}

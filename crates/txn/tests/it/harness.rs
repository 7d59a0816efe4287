//! A coordinator with its log, its clock, its image and its marker orders, all in the test's hands.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use taffrail_metadata::{Endpoint, Image, PartitionId, Record, Registration, TopicId, Trust};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Batch, Verdict};
use taffrail_txn::{Action, Answer, Coordinator, Loader, MarkerOrder, Now, Producer, Protocol, Request, Response};

pub const TOPIC: TopicId = TopicId::from_u128(7);
pub const WALL_START_MS: i64 = 1_700_000_000_000;
pub const TIMEOUT_MS: i32 = 60_000;

/// Partition `n` of the topic `t` is led by broker `n % 2`.
pub fn partition(index: i32) -> PartitionId {
    PartitionId { topic: TOPIC, index }
}

pub struct Harness {
    pub image: Arc<Image>,
    pub log: Vec<Batch>,
    pub in_flight: VecDeque<Batch>,
    pub orders: VecDeque<MarkerOrder>,
    pub responses: BTreeMap<u64, Response>,
    pub coordinator: Coordinator<u64>,
    /// Off, batches stay in flight until the test commits them.
    pub commits_at_once: bool,
    /// Off, orders stay until the test answers them.
    pub marks_at_once: bool,
    pub now_ms: u64,
    next_number: u64,
}

impl Harness {
    pub fn new() -> Self {
        let mut image = Image::new(TopicId::nil());
        for broker in 0..2 {
            let registration = Box::new(Registration {
                incarnation: TopicId::nil(),
                volume: TopicId::nil(),
                claim: None,
                peer: Endpoint { host: String::new(), port: 0 },
                listeners: BTreeMap::new(),
                rack: None,
                max_format_level: 1,
            });
            image.apply(&Record::Register { broker, registration, trust: Trust::Blank });
        }
        let assignment = (0..4).map(|index| [index % 2][..].into()).collect();
        image.apply(&Record::CreateTopic { id: TOPIC, name: "t".into(), configs: BTreeMap::new(), assignment });
        let image = Arc::new(image);
        let (coordinator, (log, in_flight, orders, responses)) =
            (Loader::default().finish(image.clone(), 0, now(0)), Default::default());
        Self {
            image,
            log,
            in_flight,
            orders,
            responses,
            coordinator,
            commits_at_once: true,
            marks_at_once: true,
            now_ms: 0,
            next_number: 100,
        }
    }

    pub fn send_for(&mut self, id: &str, action: Action) -> u64 {
        let ticket = self.number();
        self.coordinator.handle(ticket, Request { transactional_id: id.into(), action }, now(self.now_ms));
        self.pump();
        ticket
    }

    pub fn send(&mut self, action: Action) -> u64 {
        self.send_for("id", action)
    }

    #[track_caller]
    pub fn answer(&mut self, ticket: u64) -> Response {
        self.responses.remove(&ticket).expect("the request is still waiting")
    }

    #[track_caller]
    pub fn call(&mut self, action: Action) -> Response {
        let ticket = self.send(action);
        self.answer(ticket)
    }

    pub fn init_action(&mut self, current: Option<Producer>) -> Action {
        Action::Init { timeout_ms: TIMEOUT_MS, current, spare_id: Some(self.number() as i64) }
    }

    #[track_caller]
    pub fn init(&mut self, current: Option<Producer>) -> Result<Producer, ErrorCode> {
        let action = self.init_action(current);
        self.call(action).map(producer_of)
    }

    #[track_caller]
    pub fn add(&mut self, producer: Producer, indexes: &[i32]) -> Result<(), ErrorCode> {
        self.call(add(producer, indexes)).map(drop)
    }

    pub fn end_action(&mut self, producer: Producer, verdict: Verdict, protocol: Protocol) -> Action {
        Action::End { producer, verdict, protocol, spare_id: Some(self.number() as i64) }
    }

    #[track_caller]
    pub fn end(&mut self, producer: Producer, verdict: Verdict, protocol: Protocol) -> Result<Producer, ErrorCode> {
        let action = self.end_action(producer, verdict, protocol);
        self.call(action).map(producer_of)
    }

    #[track_caller]
    pub fn state(&mut self) -> String {
        match self.call(Action::Describe) {
            Ok(Answer::Described(described)) => described.transaction_state,
            other => format!("{other:?}"),
        }
    }

    /// Wakes the coordinator only when it asked to be woken.
    pub fn advance(&mut self, ms: u64) {
        let end_ms = self.now_ms + ms;
        while let Some(wake_ms) = self.coordinator.next_wake_ms().filter(|wake_ms| *wake_ms <= end_ms) {
            self.now_ms = self.now_ms.max(wake_ms);
            self.coordinator.wake(now(self.now_ms));
            self.pump();
        }
        self.now_ms = end_ms;
    }

    pub fn commit_one(&mut self) {
        if let Some(batch) = self.in_flight.pop_front() {
            self.log.push(batch);
            self.coordinator.batch_committed(now(self.now_ms));
            self.pump();
        }
    }

    pub fn answer_order(&mut self, order: &MarkerOrder, error: ErrorCode) {
        self.coordinator.order_answered(order, &vec![error; order.partitions.len()], now(self.now_ms));
        self.pump();
    }

    /// Batches in flight and orders are lost.
    pub fn fail_over(&mut self) {
        let mut loader = Loader::default();
        self.log.iter().for_each(|batch| loader.replay(batch).unwrap());
        let successor = loader.finish(self.image.clone(), self.coordinator.epoch() + 1, now(self.now_ms));
        self.responses.extend(std::mem::replace(&mut self.coordinator, successor).abandon(ErrorCode::NOT_COORDINATOR));
        (self.in_flight, self.orders) = Default::default();
        self.pump();
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.apply(&Record::SetBrokerConfigs { broker: None, configs: [(name.to_owned(), value.to_string())].into() });
    }

    pub fn apply(&mut self, record: &Record) {
        Arc::make_mut(&mut self.image).apply(record);
        self.show_image();
    }

    pub fn begin_leader_epoch(&mut self, index: usize) {
        let topic = Arc::make_mut(&mut self.image).topics.get_mut(&TOPIC).unwrap();
        Arc::make_mut(topic).partitions[index].leader_epoch += 1;
        self.show_image();
    }

    fn show_image(&mut self) {
        self.coordinator.set_image(self.image.clone(), now(self.now_ms));
        self.pump();
    }

    fn pump(&mut self) {
        self.in_flight.extend(std::iter::from_fn(|| self.coordinator.take_batch()));
        self.orders.extend(std::iter::from_fn(|| self.coordinator.take_order()));
        while let Some((ticket, response)) = self.coordinator.take_response() {
            assert!(self.responses.insert(ticket, response).is_none(), "a request was answered twice");
        }
        if self.commits_at_once {
            self.commit_one();
        }
        if let Some(order) = self.orders.pop_front_if(|_| self.marks_at_once) {
            self.answer_order(&order, ErrorCode::NONE);
        }
    }

    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }
}

pub fn add(producer: Producer, indexes: &[i32]) -> Action {
    Action::Add { producer, partitions: indexes.iter().copied().map(partition).collect(), protocol: Protocol::V1 }
}

#[track_caller]
pub fn producer_of(answer: Answer) -> Producer {
    let Answer::Producer(producer) = answer else { panic!("{answer:?}") };
    producer
}

fn now(now_ms: u64) -> Now {
    Now { monotonic_ms: now_ms, wall_ms: WALL_START_MS + now_ms as i64 }
}

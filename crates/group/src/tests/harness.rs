//! A coordinator with its log, its clock and its image, all in the test's hands.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::Ipv4Addr;
use std::sync::Arc;

use taffrail_metadata::{Image, Record, TopicId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Batch;

use crate::{Call, Caller, Coordinator, Loader, Now, Response, Ticket};

pub const WALL_START_MS: i64 = 1_700_000_000_000;
/// Newer than any version that changes an answer.
pub const LATEST: i16 = 9;

pub struct Harness {
    pub image: Arc<Image>,
    pub log: Vec<Batch>,
    pub in_flight: VecDeque<Batch>,
    pub responses: BTreeMap<Ticket, Response>,
    pub coordinator: Coordinator,
    /// Off, batches stay in flight until the test commits them.
    pub commits_at_once: bool,
    pub version: i16,
    pub now_ms: u64,
    open_tickets: BTreeSet<Ticket>,
    next_number: u64,
}

impl Harness {
    /// Has the topic `t` with 6 partitions, and no initial delay.
    pub fn new() -> Self {
        let image = Arc::new(Image::new(TopicId::from_u128(1)));
        let mut harness = Self::with_log(image, Vec::new(), 0);
        harness.set("group.initial.rebalance.delay.ms", 0);
        harness.create_topic("t", 6);
        harness
    }

    pub fn with_log(image: Arc<Image>, log: Vec<Batch>, now_ms: u64) -> Self {
        let coordinator = load(&log, &image, 0, now_ms);
        let (in_flight, responses, open_tickets) = Default::default();
        let (commits_at_once, version, next_number) = (true, LATEST, 1);
        Self {
            image,
            log,
            in_flight,
            responses,
            coordinator,
            commits_at_once,
            version,
            now_ms,
            open_tickets,
            next_number,
        }
    }

    pub fn send(&mut self, request: impl Call) -> Ticket {
        let ticket = self.number();
        self.open_tickets.insert(ticket);
        let caller = Caller { version: self.version, client_id: "client", host: Ipv4Addr::LOCALHOST.into() };
        self.coordinator.handle(ticket, request.into(), caller, now(self.now_ms));
        self.pump();
        ticket
    }

    #[track_caller]
    pub fn answer<A: TryFrom<Response, Error = Response>>(&mut self, ticket: Ticket) -> A {
        self.responses.remove(&ticket).expect("the request is still waiting").try_into().unwrap()
    }

    #[track_caller]
    pub fn call<C: Call>(&mut self, request: C) -> C::Answer {
        let ticket = self.send(request);
        self.answer(ticket)
    }

    #[track_caller]
    pub fn call_at<C: Call>(&mut self, version: i16, request: C) -> C::Answer {
        let usual = std::mem::replace(&mut self.version, version);
        let answer = self.call(request);
        self.version = usual;
        answer
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.open_tickets.contains(&ticket)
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
            self.coordinator.batch_committed();
            self.pump();
        }
    }

    /// Batches in flight are lost.
    pub fn fail_over(&mut self) {
        self.in_flight.clear();
        let seed = self.number();
        let successor = load(&self.log, &self.image, seed, self.now_ms);
        for (ticket, response) in
            std::mem::replace(&mut self.coordinator, successor).abandon(ErrorCode::NOT_COORDINATOR)
        {
            self.deliver(ticket, response);
        }
        assert_eq!(self.open_tickets, BTreeSet::new(), "requests were left without an answer");
        self.pump();
    }

    /// Keeps only each key's last record, and no deletion.
    pub fn compacted_log(&self) -> Vec<Batch> {
        let mut seen = BTreeSet::new();
        let mut compacted = Vec::new();
        for batch in self.log.iter().rev() {
            let records = batch.records(0).unwrap();
            let records: Vec<_> = records.iter().map(Result::unwrap).collect();
            let last = records.iter().rev().filter(|record| seen.insert(record.key.unwrap().to_vec()));
            let kept: BTreeSet<_> = last.filter(|record| record.value.is_some()).map(|record| record.offset).collect();
            if !kept.is_empty() {
                compacted.push(batch.retain(|record| kept.contains(&record.offset), None, 0).unwrap());
            }
        }
        compacted.reverse();
        compacted
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        let mut configs = self.image.cluster_configs.clone();
        configs.insert(name.to_owned(), value.to_string());
        self.apply(&Record::SetBrokerConfigs { broker: None, configs });
    }

    pub fn configure_group(&mut self, group: &str, configs: &[(&str, &str)]) {
        let configs = configs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        self.apply(&Record::SetGroupConfigs { group: group.to_owned(), configs });
    }

    pub fn create_topic(&mut self, name: &str, partitions: usize) {
        let record = self.topic_creation(name, partitions);
        self.apply(&record);
    }

    pub fn topic_creation(&mut self, name: &str, partitions: usize) -> Record {
        let (id, assignment) = (TopicId::from_u128(self.number().into()), vec![[0][..].into(); partitions]);
        Record::CreateTopic { id, name: name.to_owned(), configs: Default::default(), assignment }
    }

    pub fn grow_topic(&mut self, name: &str, added: usize) {
        self.apply(&Record::AddPartitions { topic: self.topic_id(name), assignment: vec![[0][..].into(); added] });
    }

    pub fn delete_topic(&mut self, name: &str) {
        self.apply(&Record::DeleteTopic { topic: self.topic_id(name) });
    }

    pub fn topic_id(&self, name: &str) -> TopicId {
        self.image.topic_ids[name]
    }

    /// Changes the image without telling the coordinator.
    pub fn apply_unseen(&mut self, record: &Record) {
        Arc::make_mut(&mut self.image).apply(record);
    }

    fn apply(&mut self, record: &Record) {
        self.apply_unseen(record);
        self.coordinator.set_image(self.image.clone(), now(self.now_ms));
        self.pump();
    }

    fn pump(&mut self) {
        while let Some(batch) = self.coordinator.take_batch() {
            if self.commits_at_once {
                self.log.push(batch);
                self.coordinator.batch_committed();
            } else {
                self.in_flight.push_back(batch);
            }
        }
        while let Some((ticket, response)) = self.coordinator.take_response() {
            self.deliver(ticket, response);
        }
    }

    fn deliver(&mut self, ticket: Ticket, response: Response) {
        assert!(self.open_tickets.remove(&ticket), "a request was answered twice");
        self.responses.insert(ticket, response);
    }

    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }
}

pub fn now(now_ms: u64) -> Now {
    Now { monotonic_ms: now_ms, wall_ms: WALL_START_MS + now_ms as i64 }
}

fn load(log: &[Batch], image: &Arc<Image>, seed: u64, now_ms: u64) -> Coordinator {
    let mut loader = Loader::default();
    log.iter().for_each(|batch| loader.replay(batch).unwrap());
    loader.finish(image.clone(), seed, now(now_ms)).unwrap()
}

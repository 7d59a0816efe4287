//! Members of every protocol come, go and crash, while topics change, responses are lost and coordinators fail.

use std::collections::BTreeMap;

use taffrail_protocol::ErrorCode;

use super::harness::Harness;
use super::model_client::{Client, Protocol};
use super::requests::*;
use crate::topics::Partitions;
use crate::{Response, Ticket};

const TICK_MS: u64 = 200;
const TOPIC_NAMES: usize = 6;

struct Run {
    h: Harness,
    random: fastrand::Rng,
    protocols: &'static [Protocol],
    clients: Vec<Client>,
    clients_started: usize,
    topics_created: usize,
    /// Commits to partition 0 of `t` carry rising offsets.
    commits: BTreeMap<Ticket, i64>,
    last_offset: i64,
    acknowledged_offset: i64,
}

impl Run {
    fn new(seed: u64) -> Self {
        use Protocol::{Consumer, Cooperative, Eager};
        let mixes: [&[_]; 5] = [&[Eager], &[Cooperative], &[Consumer], &[Eager, Consumer], &[Cooperative, Consumer]];
        let mut random = fastrand::Rng::with_seed(seed);
        let mut h = Harness::new();
        h.commits_at_once = false;
        h.set("group.consumer.session.timeout.ms", SESSION_MS);
        h.set("group.initial.rebalance.delay.ms", random.u64(..2) * 1000);
        h.set("group.consumer.assignors", if random.u8(..4) == 0 { "range" } else { "uniform" });
        let (protocols, clients, commits) = (mixes[seed as usize % mixes.len()], Vec::new(), BTreeMap::new());
        Self {
            h,
            random,
            protocols,
            clients,
            clients_started: 0,
            topics_created: 0,
            commits,
            last_offset: 0,
            acknowledged_offset: -1,
        }
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn some_topics(&mut self) -> Vec<String> {
        let numbered = (0..TOPIC_NAMES).filter(|_| self.random.bool()).map(|number| format!("t{number}"));
        numbered.chain(["t".to_owned()]).collect()
    }

    fn disturb(&mut self) {
        let victim = self.random.usize(..self.clients.len().max(1));
        let topic = format!("t{}", self.random.usize(..TOPIC_NAMES));
        match self.random.u8(..100) {
            0..6 if self.clients.len() < 6 => self.start_client(),
            6..9 if !self.clients.is_empty() => self.clients.remove(victim).leave(&mut self.h),
            9 if !self.clients.is_empty() => drop(self.clients.remove(victim)),
            10 if self.clients.get(victim).is_some_and(|client| client.ticket.is_none()) => {
                let topics = self.some_topics();
                self.clients[victim].subscribe(topics);
            }
            11 if self.topics_created < TOPIC_NAMES => {
                self.h.create_topic(&format!("t{}", self.topics_created), self.random.usize(1..6));
                self.topics_created += 1;
            }
            12 if self.h.image.topic_ids.contains_key(&topic) => self.h.grow_topic(&topic, 1),
            13 if self.h.image.topic_ids.contains_key(&topic) && self.chance(30) => self.h.delete_topic(&topic),
            14..16 => {
                // Any of the batches in flight may have reached the log, a later one without an earlier.
                let landed = self.h.in_flight.drain(..).filter(|_| self.random.bool());
                self.h.log.extend(landed);
                if self.chance(50) {
                    self.h.log = self.h.compacted_log();
                }
                self.h.fail_over();
            }
            16..40 if !self.clients.is_empty() => {
                self.last_offset += 1;
                let request =
                    commit(&self.clients[victim].member_id, self.clients[victim].epoch, "t", 0, self.last_offset);
                self.commits.insert(self.h.send(request), self.last_offset);
            }
            _ => {}
        }
    }

    fn start_client(&mut self) {
        self.clients_started += 1;
        let instance_id = format!("instance-{}", self.random.u8(..3));
        let is_free = self.clients.iter().all(|client| client.instance_id.as_ref() != Some(&instance_id));
        let instance_id = (is_free && self.chance(40)).then_some(instance_id);
        let topics = if self.chance(50) { strings(&["t", "t0"]) } else { self.some_topics() };
        let protocol = self.protocols[self.random.usize(..self.protocols.len())];
        self.clients.push(Client::new(protocol, format!("member-{}", self.clients_started), instance_id, topics));
    }

    fn tick(&mut self, loss_percent: u8) {
        self.h.advance(TICK_MS);
        while !self.h.in_flight.is_empty() && self.chance(70) {
            self.h.commit_one();
        }
        for index in 0..self.clients.len() {
            let (acts, revokes, loses) = (self.chance(70), self.chance(30), self.chance(loss_percent));
            let client = &mut self.clients[index];
            match client.ticket {
                _ if !acts => {}
                None if revokes && !client.revoking.is_empty() => client.finish_revoking(),
                None => client.send_next(&mut self.h),
                Some(ticket) => {
                    let Some(response) = self.h.responses.remove(&ticket) else { continue };
                    client.ticket = None;
                    if loses {
                        client.lose_response()
                    } else {
                        client.receive(response, &self.h.image)
                    }
                    self.check_exclusive();
                }
            }
        }
        for (ticket, offset) in self.commits.extract_if(.., |ticket, _| !self.h.is_waiting(*ticket)).collect::<Vec<_>>()
        {
            if let Some(Response::CommitOffsets(response)) = self.h.responses.remove(&ticket)
                && response.topics[0].partitions[0].error_code == ErrorCode::NONE
            {
                self.acknowledged_offset = self.acknowledged_offset.max(offset);
            }
        }
    }

    /// Returns what is owned of the topics that exist.
    fn check_exclusive(&self) -> Partitions {
        let mut owned = Partitions::new();
        for partition in self.clients.iter().flat_map(|client| &client.owned) {
            let exists = self.h.image.partition(*partition).is_some();
            assert!(!exists || owned.insert(*partition), "{partition:?} has two owners: {:#?}", self.clients);
        }
        owned
    }

    /// A coordinator loaded from the log, whole or compacted, must show what the live one shows.
    fn check_replay(&mut self) {
        while !self.h.in_flight.is_empty() {
            self.h.commit_one();
        }
        let view = |h: &mut Harness| (h.describe(), h.describe_consumers(), h.offsets());
        let live = view(&mut self.h);
        let [whole, compacted] = [self.h.log.clone(), self.h.compacted_log()]
            .map(|log| view(&mut Harness::with_log(self.h.image.clone(), log, self.h.now_ms)));
        assert_eq!(whole, compacted);
        assert_eq!((&whole.1.members, whole.1.group_epoch, &whole.2), (&live.1.members, live.1.group_epoch, &live.2));
        // Who has joined a classic rebalance so far is not stored.
        if !["PreparingRebalance", "Empty"].contains(&&*live.0.group_state) {
            assert_eq!(whole, live);
        }
        assert!(whole.2.first().map_or(-1, |(_, _, offset)| *offset) >= self.acknowledged_offset);
    }

    fn run(&mut self) {
        for tick in 1..=400 {
            self.disturb();
            self.tick(3);
            if tick % 80 == 0 {
                self.check_replay();
            }
        }
        for _ in 0..(REBALANCE_MS + 2 * SESSION_MS) / TICK_MS {
            self.tick(0);
        }
        self.check_replay();
        let is_wanted = |name: &String| self.clients.iter().any(|client| client.topics.contains(name));
        let wanted = self.h.image.topics.values().filter(|topic| is_wanted(&topic.name));
        let wanted: Partitions = wanted.flat_map(|topic| topic.partitions_by_id().map(|(id, _)| id)).collect();
        assert_eq!(self.check_exclusive(), wanted, "{:#?}", self.clients);
        let state = self.h.state();
        assert!(state.ends_with(if self.clients.is_empty() { "Empty" } else { "Stable" }), "{state}");
    }
}

/// `TAFFRAIL_SEEDS=5000` runs more.
#[test]
fn no_partition_has_two_owners_and_groups_converge() {
    let seeds = std::env::var("TAFFRAIL_SEEDS").map_or(100, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let outcome = std::panic::catch_unwind(|| Run::new(seed).run());
        assert!(outcome.is_ok(), "seed {seed} failed");
    }
}

#[test]
fn a_seed_always_writes_the_same_log() {
    for seed in 0..5 {
        let [first, second] = [(); 2].map(|()| {
            let mut run = Run::new(seed);
            run.run();
            run.h.log
        });
        assert!(!first.is_empty() && first == second, "seed {seed}");
    }
}

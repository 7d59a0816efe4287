//! Producers that replace each other, while requests come late, answers are lost and coordinators fail.
//! `TAFFRAIL_SEEDS=5000` runs more seeds.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Verdict;
use taffrail_txn::Protocol::V2;
use taffrail_txn::{Action, Answer, Producer};

use crate::harness::*;

/// Under the second generation, a producer and its epoch name one transaction.
#[derive(Default)]
struct Seen {
    added: BTreeSet<i32>,
    marked: BTreeSet<i32>,
    verdict: Option<Verdict>,
}

impl Seen {
    fn decide(&mut self, verdict: Verdict) {
        assert_eq!(*self.verdict.get_or_insert(verdict), verdict, "a transaction has ended both ways");
    }
}

#[derive(Default)]
struct World {
    transactions: BTreeMap<Producer, Seen>,
    asked: BTreeMap<u64, Action>,
    /// Every identity that a client has been given, the newest last.
    given: Vec<Producer>,
}

impl World {
    fn ask(&mut self, h: &mut Harness, rng: &mut Rng) {
        let age = if rng.u8(..5) == 0 { rng.usize(..4) } else { 0 };
        let action = match (self.given.iter().rev().nth(age).copied(), rng.u8(..12)) {
            (None, _) | (_, 0) => h.init_action(None),
            (current, 1) => h.init_action(current),
            (Some(producer), 2..8) => add(producer, &[rng.i32(0..4)]),
            (Some(producer), _) => h.end_action(producer, Verdict::of(rng.u8(..4) > 0), V2),
        };
        self.asked.insert(h.send(action.clone()), action);
    }

    fn mark(&mut self, h: &mut Harness, error: ErrorCode) {
        let Some(order) = h.orders.pop_front() else { return };
        let producer = Producer { id: order.marker.producer_id, epoch: order.marker.producer_epoch - 1 };
        let seen = self.transactions.entry(producer).or_default();
        seen.decide(order.marker.verdict);
        if error.is_ok() {
            seen.marked.extend(order.partitions.iter().map(|(id, _)| id.index));
        }
        h.answer_order(&order, error);
    }

    fn take_answers(&mut self, h: &mut Harness) {
        for (ticket, response) in std::mem::take(&mut h.responses) {
            match (self.asked.remove(&ticket).unwrap(), response) {
                (Action::Add { producer, partitions, .. }, Ok(_)) => {
                    let mut earlier = self.transactions.range(..producer);
                    assert!(earlier.all(|(_, seen)| seen.added.is_subset(&seen.marked)), "two transactions are open");
                    self.transactions.entry(producer).or_default().added.insert(partitions[0].index);
                }
                (action, Ok(Answer::Producer(next))) => {
                    if let Action::End { producer, verdict, .. } = action {
                        self.transactions.entry(producer).or_default().decide(verdict);
                    }
                    self.given.push(next);
                }
                _ => {}
            }
        }
    }
}

#[test]
fn each_transaction_ends_one_way_in_all_its_partitions() {
    let (seeds, mut commits) = (std::env::var("TAFFRAIL_SEEDS").map_or(100, |seeds| seeds.parse().unwrap()), 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let (mut h, mut world, mut rng) = (Harness::new(), World::default(), Rng::with_seed(seed));
        (h.commits_at_once, h.marks_at_once) = (false, false);
        for _ in 0..500 {
            match rng.u8(..40) {
                0..12 => world.ask(&mut h, &mut rng),
                12..24 => h.commit_one(),
                24..32 => world.mark(&mut h, ErrorCode::NONE),
                32 | 33 => world.mark(&mut h, ErrorCode::REQUEST_TIMED_OUT),
                34..37 => h.advance(rng.u64(..300)),
                37 => h.advance(TIMEOUT_MS as u64 / 2),
                38 => h.begin_leader_epoch(rng.usize(..4)),
                _ => {
                    // Any of the batches in flight may have been stored, each without the one before.
                    h.log.extend(h.in_flight.drain(..).filter(|_| rng.bool()));
                    h.fail_over();
                }
            }
            world.take_answers(&mut h);
        }
        for _ in 0..100 {
            h.commit_one();
            world.mark(&mut h, ErrorCode::NONE);
            world.take_answers(&mut h);
            h.advance(2000);
        }
        assert!(world.asked.is_empty(), "a request was never answered");
        assert!(world.transactions.values().all(|seen| seen.added.is_subset(&seen.marked)), "a transaction hangs");
        commits += world.transactions.values().filter(|seen| seen.verdict == Some(Verdict::Commit)).count() as u64;
    }
    assert!(commits > seeds);
}

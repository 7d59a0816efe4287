//! All of one cluster's KafkaTopics against its image: the records of one swap, and each resource's standing. Pure.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use taffrail_metadata::{Image, Record, Topic, TopicId, proposals, uuid_text};

use super::change::{self, Change};
use super::claim::{Claim, Order};
use crate::claims::{Obstacle, Progress, Rank, ranks};

/// Planning shares a thread with the operator's Lease, and the brokers wait behind a large swap. The rest is left for
/// the next plan. A topic is never split, however large.
const MAX_TOPICS_PER_SWAP: usize = 250;
const MAX_BYTES_PER_SWAP: usize = 128 * 1024;
const BYTES_PER_PARTITION: usize = 16;

#[derive(Debug, Default)]
pub struct Plan {
    pub records: Vec<Record>,
    /// One for each order and one for each claim, in their order.
    pub fates: Vec<Fate>,
    pub standings: Vec<Standing>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    /// By this plan's records.
    Deleted,
    /// Left for the next plan.
    Waiting,
    AlreadyGone,
    Kept(String),
}

/// How a claim stands before the plan's records apply.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub progress: Progress,
    /// The topic, if it exists and is this claim's.
    pub facts: Option<Facts>,
    /// Set if other claims name the same topic.
    pub conflict: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    /// `None` until the topic is adopted.
    pub id: Option<String>,
    pub partitions: i32,
    pub replication_factor: i32,
}

pub fn plan(image: &Image, claims: &[Arc<Claim>], orders: &[Order], mut new_id: impl FnMut() -> TopicId) -> Plan {
    let mut swap = Swap { image: Cow::Borrowed(image), records: Vec::new(), topics: 0, bytes: 0 };
    let holders: BTreeMap<_, _> =
        claims.iter().filter_map(|claim| Some((claim.status.topic_id.as_deref()?, claim.name.as_str()))).collect();
    let fates: Vec<_> = orders.iter().map(|order| carry_out(&mut swap, order, &holders)).collect();
    let waiting = orders.iter().zip(&fates).filter(|(_, fate)| **fate == Fate::Waiting);
    let doomed: BTreeSet<_> = waiting.map(|(order, _)| order.claim.subject.as_str()).collect();

    let standings = claims.iter().zip(ranks(claims)).map(|(claim, Rank { owner, conflict })| {
        let (progress, facts) = match &conflict {
            Some(message) if !owner => (Progress::Held(Obstacle::new("Conflict", message)), None),
            _ if doomed.contains(claim.subject.as_str()) => (Progress::Changing(Vec::new()), None),
            _ => serve(&mut swap, claim, &mut new_id),
        };
        Standing { progress, facts, conflict }
    });
    Plan { standings: standings.collect(), fates, records: swap.records }
}

/// With no image to go by, status keeps what it last said of the topic, and nothing is deleted.
pub fn plan_without_image(obstacle: &Obstacle, claims: &[Arc<Claim>], orders: &[Order]) -> Plan {
    let standings = claims.iter().zip(ranks(claims)).map(|(claim, rank)| {
        let obstacle = rank.obstacle(claim).unwrap_or_else(|| obstacle.clone());
        let Rank { owner, conflict } = rank;
        let last = &claim.status;
        let facts = last.partitions.zip(last.replication_factor).filter(|_| owner);
        let facts = facts.map(|(partitions, replication_factor)| Facts {
            id: last.topic_id.clone(),
            partitions,
            replication_factor,
        });
        Standing { progress: Progress::Held(obstacle), facts, conflict }
    });
    let fates = vec![Fate::Kept(obstacle.message.clone()); orders.len()];
    Plan { records: Vec::new(), fates, standings: standings.collect() }
}

impl Plan {
    /// For when the records may not or cannot be written. Topics that need none are not affected.
    pub fn held_back(mut self, obstacle: &Obstacle) -> Self {
        self.records.clear();
        for fate in self.fates.iter_mut().filter(|fate| matches!(fate, Fate::Deleted | Fate::Waiting)) {
            *fate = Fate::Kept(obstacle.message.clone());
        }
        self.standings.iter_mut().for_each(|standing| standing.progress.hold_back(obstacle));
        self
    }
}

/// The image is copied once, at the first record, so that each topic is placed with the earlier ones in view.
struct Swap<'a> {
    image: Cow<'a, Image>,
    records: Vec<Record>,
    topics: usize,
    bytes: usize,
}

impl Swap<'_> {
    fn is_full(&self) -> bool {
        self.topics >= MAX_TOPICS_PER_SWAP || self.bytes >= MAX_BYTES_PER_SWAP
    }

    fn add(&mut self, records: Vec<Record>) {
        self.topics += 1;
        for record in records {
            self.bytes += rough_bytes(&record);
            self.image.to_mut().apply(&record);
            self.records.push(record);
        }
    }
}

fn rough_bytes(record: &Record) -> usize {
    let (partitions, configs) = match record {
        Record::CreateTopic { assignment, configs, .. } => (assignment.len(), Some(configs)),
        Record::AddPartitions { assignment, .. } => (assignment.len(), None),
        Record::SetTopicConfigs { configs, .. } => (0, Some(configs)),
        _ => (2, None),
    };
    let text: usize = configs.into_iter().flatten().map(|(name, value)| name.len() + value.len()).sum();
    partitions * BYTES_PER_PARTITION + text
}

/// Rule 6: by the id that the resource held, so never a later topic of the same name.
fn carry_out(swap: &mut Swap, order: &Order, holders: &BTreeMap<&str, &str>) -> Fate {
    let Some(topic) = swap.image.topic_named(&order.claim.subject) else { return Fate::AlreadyGone };
    let id = uuid_text(topic.id);
    match &order.claim.status.topic_id {
        None => return Fate::Kept("this KafkaTopic had neither created nor adopted it".to_owned()),
        Some(held) if *held != id => return Fate::AlreadyGone,
        Some(_) => {}
    }
    let adopted = holders.get(id.as_str()).map(|holder| format!("the KafkaTopic {holder} has adopted it"));
    if let Some(objection) = order.objection.clone().or(adopted) {
        return Fate::Kept(objection);
    }
    match proposals::delete_topic(&swap.image, topic.id) {
        Err(refusal) => Fate::Kept(refusal.message),
        Ok(_) if swap.is_full() => Fate::Waiting,
        Ok(records) => {
            swap.add(records);
            Fate::Deleted
        }
    }
}

fn serve(swap: &mut Swap, claim: &Claim, new_id: &mut impl FnMut() -> TopicId) -> (Progress, Option<Facts>) {
    let topic = swap.image.topic_named(&claim.subject).cloned();
    let id = topic.as_ref().map(|topic| uuid_text(topic.id));
    let is_held = id == claim.status.topic_id;
    let change = match (&claim.wanted, &topic) {
        (Err(fault), _) => Err(Obstacle::invalid(fault)),
        (Ok(_), None) if swap.is_full() => return (Progress::Changing(Vec::new()), None),
        (Ok(wanted), None) => change::create(&swap.image, new_id(), &claim.subject, wanted),
        (Ok(wanted), Some(topic)) if is_held => change::update(&swap.image, topic, wanted),
        (Ok(wanted), Some(topic)) => {
            change::check_adoption(&swap.image, topic, wanted).and_then(|()| change::update(&swap.image, topic, wanted))
        }
    };
    // A topic is adopted only once nothing is left to write for it.
    let is_ours = is_held || change.as_ref().is_ok_and(|change| change.records.is_empty());
    let facts = topic.as_ref().map(|topic| Facts {
        id: id.filter(|_| is_ours),
        partitions: topic.partitions.len() as i32,
        replication_factor: change::replication_factor(topic) as i32,
    });
    let progress = match change {
        Err(obstacle) => Progress::Held(obstacle),
        Ok(Change { records, .. }) if records.is_empty() => {
            topic.and_then(|topic| moving(&topic, claim)).map_or(Progress::AsWanted, Progress::Held)
        }
        Ok(_) if swap.is_full() => Progress::Changing(Vec::new()),
        Ok(Change { records, deeds }) => {
            swap.add(records);
            Progress::Changing(deeds)
        }
    };
    (progress, facts)
}

fn moving(topic: &Topic, claim: &Claim) -> Option<Obstacle> {
    let factor = claim.wanted.as_ref().ok()?.replication_factor? as usize;
    let total = topic.partitions.len();
    let done = topic.partitions.iter().filter(|partition| partition.replication_factor() == factor).count();
    (done < total).then(|| {
        Obstacle::new("ChangingReplicationFactor", format!("{done} of {total} partitions have {factor} replicas"))
    })
}

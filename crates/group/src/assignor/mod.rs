//! The assignors of KIP-848: pure functions from subscriptions to each member's target.

mod range;
mod uniform;

use std::collections::{BTreeMap, BTreeSet};

use taffrail_metadata::TopicId;

use crate::topics::Partitions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Assignor {
    Uniform,
    Range,
}

pub(crate) struct Problem<'a> {
    /// Has every topic of the subscriptions.
    pub partition_counts: &'a BTreeMap<TopicId, i32>,
    /// The different sets of topics that members want.
    pub subscriptions: Vec<&'a BTreeSet<TopicId>>,
    /// In an order that does not change when a static member restarts.
    pub members: Vec<Subscriber<'a>>,
}

pub(crate) struct Subscriber<'a> {
    /// An index into [`Problem::subscriptions`].
    pub subscription: usize,
    pub previous: &'a Partitions,
}

/// Topics that the same members want. If all want the same, there is one pool.
struct Pool {
    topics: Vec<(TopicId, i32)>,
    /// Ascending.
    subscriptions: Vec<usize>,
}

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// One target for each member, in their order. Every wanted partition is in exactly one.
    pub fn assign(self, problem: &Problem<'_>) -> Vec<Partitions> {
        match self {
            Self::Uniform => uniform::assign(problem),
            Self::Range => range::assign(problem),
        }
    }
}

impl Problem<'_> {
    fn pools(&self) -> Vec<Pool> {
        let mut wanted_by = BTreeMap::<TopicId, Vec<usize>>::new();
        for (subscription, topics) in self.subscriptions.iter().enumerate() {
            topics.iter().for_each(|topic| wanted_by.entry(*topic).or_default().push(subscription));
        }
        let mut pools = BTreeMap::<Vec<usize>, Vec<_>>::new();
        for (topic, subscriptions) in wanted_by {
            pools.entry(subscriptions).or_default().push((topic, *self.partition_counts.get(&topic).unwrap_or(&0)));
        }
        pools.into_iter().map(|(subscriptions, topics)| Pool { topics, subscriptions }).collect()
    }

    fn members_by_subscription(&self) -> Vec<Vec<usize>> {
        let mut members = vec![Vec::new(); self.subscriptions.len()];
        for (index, member) in self.members.iter().enumerate() {
            members[member.subscription].push(index);
        }
        members
    }
}

impl Pool {
    fn members<'a>(&'a self, by_subscription: &'a [Vec<usize>]) -> impl Iterator<Item = usize> {
        self.subscriptions.iter().flat_map(|subscription| &by_subscription[*subscription]).copied()
    }
}

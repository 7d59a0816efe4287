//! Gives members as equal a number of partitions as their subscriptions allow, and moves few.
//!
//! Members keep what they have, and loose partitions go to whoever has least. Then the member with most passes one
//! to a member with at least two fewer, through a chain of others if it must. When no such chain is left, no
//! assignment is more even.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use taffrail_metadata::PartitionId;

use super::{Pool, Problem};
use crate::topics::Partitions;

/// For each member, by pool, its partitions. Those at the end are the first to go.
type Holdings = Vec<BTreeMap<usize, Vec<PartitionId>>>;

pub(super) fn assign(problem: &Problem<'_>) -> Vec<Partitions> {
    let pools = problem.pools();
    let by_subscription = problem.members_by_subscription();
    let (mut holdings, loose) = keep_previous(problem, &pools);
    let mut loads: Vec<usize> = holdings.iter().map(|held| held.values().map(Vec::len).sum()).collect();

    // Pools with little choice go first, so that the others can fill the gaps.
    let mut loose: Vec<_> = loose.into_iter().enumerate().filter(|(_, partitions)| !partitions.is_empty()).collect();
    loose.sort_by_cached_key(|(pool, _)| pools[*pool].members(&by_subscription).count());
    for (pool, partitions) in loose {
        let mut lightest: BinaryHeap<_> =
            pools[pool].members(&by_subscription).map(|m| Reverse((loads[m], m))).collect();
        for partition in partitions {
            let Some(mut first) = lightest.peek_mut() else { break };
            let Reverse((load, member)) = &mut *first;
            holdings[*member].entry(pool).or_default().push(partition);
            loads[*member] += 1;
            *load += 1;
        }
    }

    let mut balancer = Balancer::new(problem, &pools, holdings, loads);
    balancer.run();
    balancer.holdings.into_iter().map(|held| held.into_values().flatten().collect()).collect()
}

/// What members may keep, and by pool the partitions that nobody has.
fn keep_previous(problem: &Problem<'_>, pools: &[Pool]) -> (Holdings, Vec<Vec<PartitionId>>) {
    let mut topics = BTreeMap::new();
    for (pool, Pool { topics: pooled, .. }) in pools.iter().enumerate() {
        topics.extend(pooled.iter().map(|(topic, count)| (*topic, (pool, vec![false; *count as usize]))));
    }
    let mut holdings: Holdings = vec![BTreeMap::new(); problem.members.len()];
    for (member, held) in problem.members.iter().zip(&mut holdings) {
        for partition in member.previous {
            if let Some((pool, taken)) = topics.get_mut(&partition.topic)
                && pools[*pool].subscriptions.binary_search(&member.subscription).is_ok()
                && let Some(taken @ false) = taken.get_mut(partition.index as usize)
            {
                *taken = true;
                held.entry(*pool).or_default().push(*partition);
            }
        }
        // A member then gives away some of each topic, not all of one.
        held.values_mut().for_each(|partitions| partitions.sort_by_key(|partition| partition.index));
    }
    let mut loose = vec![Vec::new(); pools.len()];
    for (topic, (pool, taken)) in topics {
        loose[pool].extend((0..).zip(taken).filter(|(_, taken)| !taken).map(|(index, _)| PartitionId { topic, index }));
    }
    (holdings, loose)
}

/// How a search reached a subscription: `giver` holds a partition of `pool`, which that subscription wants.
#[derive(Clone, Copy, Default)]
struct Link {
    giver: usize,
    pool: usize,
}

struct Balancer<'a> {
    problem: &'a Problem<'a>,
    pools: &'a [Pool],
    holdings: Holdings,
    loads: Vec<usize>,
    /// `(load, member)` of the members that may still give or take, in all and by subscription.
    unsettled: BTreeSet<(usize, usize)>,
    by_subscription: Vec<BTreeSet<(usize, usize)>>,
    /// The number of the latest search that reached each pool and subscription.
    pool_marks: Vec<usize>,
    subscription_marks: Vec<usize>,
    links: Vec<Link>,
    search: usize,
}

impl<'a> Balancer<'a> {
    fn new(problem: &'a Problem<'a>, pools: &'a [Pool], holdings: Holdings, loads: Vec<usize>) -> Self {
        let subscriptions = problem.subscriptions.len();
        let mut by_subscription = vec![BTreeSet::new(); subscriptions];
        for (member, subscriber) in problem.members.iter().enumerate() {
            by_subscription[subscriber.subscription].insert((loads[member], member));
        }
        Self {
            problem,
            pools,
            holdings,
            unsettled: loads.iter().copied().zip(0..).collect(),
            loads,
            by_subscription,
            pool_marks: vec![0; pools.len()],
            subscription_marks: vec![0; subscriptions],
            links: vec![Link::default(); subscriptions],
            search: 0,
        }
    }

    fn run(&mut self) {
        while let (Some(&(least, _)), Some(&(most, donor))) = (self.unsettled.first(), self.unsettled.last())
            && most >= least + 2
        {
            match self.find_taker(donor, least) {
                Ok(taker) => self.pass_along(donor, taker),
                // These have nearly the most, and can give only to each other: nothing will change for them.
                Err(reached) => {
                    for entry in reached.into_iter().flat_map(|index| std::mem::take(&mut self.by_subscription[index]))
                    {
                        self.unsettled.remove(&entry);
                    }
                }
            }
        }
    }

    /// The lightest member at the end of a shortest useful chain, or else the subscriptions that chains reach.
    fn find_taker(&mut self, donor: usize, least_load: usize) -> Result<usize, Vec<usize>> {
        self.search += 1;
        let mut reached = Vec::new();
        let mut givers = vec![donor];
        while !givers.is_empty() {
            let level_start = reached.len();
            let mut lightest = (usize::MAX, 0);
            for giver in givers {
                for &pool in self.holdings[giver].keys() {
                    if std::mem::replace(&mut self.pool_marks[pool], self.search) == self.search {
                        continue;
                    }
                    for &subscription in &self.pools[pool].subscriptions {
                        if std::mem::replace(&mut self.subscription_marks[subscription], self.search) != self.search {
                            self.links[subscription] = Link { giver, pool };
                            reached.push(subscription);
                            lightest = lightest.min(*self.by_subscription[subscription].first().unwrap_or(&lightest));
                        }
                    }
                    if lightest.0 == least_load {
                        return Ok(lightest.1);
                    }
                }
            }
            if lightest.0 <= self.loads[donor] - 2 {
                return Ok(lightest.1);
            }
            let members = reached[level_start..].iter().flat_map(|subscription| &self.by_subscription[*subscription]);
            givers = members.map(|(_, member)| *member).collect();
        }
        Err(reached)
    }

    fn pass_along(&mut self, donor: usize, last_taker: usize) {
        let mut taker = last_taker;
        while taker != donor {
            let Link { giver, pool } = self.links[self.problem.members[taker].subscription];
            let held = self.holdings[giver].entry(pool).or_default();
            let partition = held.pop();
            if held.is_empty() {
                self.holdings[giver].remove(&pool);
            }
            self.holdings[taker].entry(pool).or_default().extend(partition);
            taker = giver;
        }
        self.set_load(donor, self.loads[donor] - 1);
        self.set_load(last_taker, self.loads[last_taker] + 1);
    }

    fn set_load(&mut self, member: usize, load: usize) {
        let old = std::mem::replace(&mut self.loads[member], load);
        for order in [&mut self.unsettled, &mut self.by_subscription[self.problem.members[member].subscription]] {
            order.remove(&(old, member));
            order.insert((load, member));
        }
    }
}

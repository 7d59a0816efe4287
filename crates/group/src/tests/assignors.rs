use std::collections::{BTreeMap, BTreeSet};

use taffrail_metadata::{PartitionId, TopicId};

use crate::assignor::{Assignor, Problem, Subscriber};
use crate::topics::Partitions;

/// Topics are numbered by their place in `counts`.
struct Case {
    counts: Vec<i32>,
    wanted: Vec<BTreeSet<TopicId>>,
    targets: Vec<Partitions>,
}

fn id(topic: usize) -> TopicId {
    TopicId::from_u128(topic as u128)
}

impl Case {
    fn new(counts: &[i32]) -> Self {
        Self { counts: counts.to_vec(), wanted: Vec::new(), targets: Vec::new() }
    }

    fn add(&mut self, topics: impl IntoIterator<Item = usize>) {
        self.wanted.push(topics.into_iter().map(id).collect());
        self.targets.push(Partitions::new());
    }

    fn remove(&mut self, member: usize) {
        self.wanted.remove(member);
        self.targets.remove(member);
    }

    /// Checks that each wanted partition has one owner, who wants it. Returns how many were taken from a member.
    fn assign(&mut self, assignor: Assignor) -> usize {
        let partition_counts: BTreeMap<_, _> =
            self.counts.iter().enumerate().map(|(topic, n)| (id(topic), *n)).collect();
        let subscriptions = Vec::from_iter(self.wanted.iter().collect::<BTreeSet<_>>());
        let members = self.wanted.iter().zip(&self.targets).map(|(wanted, previous)| Subscriber {
            subscription: subscriptions.binary_search(&wanted).unwrap(),
            previous,
        });
        let (members, subscriptions) = (members.collect(), subscriptions.clone());
        let wanted: BTreeSet<_> = subscriptions.iter().copied().flatten().copied().collect();
        let targets = assignor.assign(&Problem { partition_counts: &partition_counts, subscriptions, members });

        let mut assigned: Vec<_> = targets.iter().flatten().copied().collect();
        assigned.sort();
        let all = wanted
            .iter()
            .flat_map(|&topic| (0..partition_counts[&topic]).map(move |index| PartitionId { topic, index }));
        assert_eq!(assigned, all.collect::<Vec<_>>());
        assert!(targets.iter().zip(&self.wanted).all(|(own, wanted)| own.iter().all(|p| wanted.contains(&p.topic))));
        let moved = self.targets.iter().zip(&targets).map(|(old, new)| old.difference(new).count()).sum();
        self.targets = targets;
        moved
    }

    fn loads(&self) -> Vec<usize> {
        self.targets.iter().map(Partitions::len).collect()
    }

    fn spread(&self) -> usize {
        self.loads().iter().max().unwrap() - self.loads().iter().min().unwrap()
    }

    /// The least sum of squared loads, by trying every assignment.
    fn best_evenness(&self) -> usize {
        let mut reachable = BTreeSet::from([vec![0; self.wanted.len()]]);
        for topic in (0..self.counts.len()).flat_map(|topic| std::iter::repeat_n(topic, self.counts[topic] as usize)) {
            let takers: Vec<_> = (0..self.wanted.len()).filter(|m| self.wanted[*m].contains(&id(topic))).collect();
            let give = |loads: &Vec<usize>, taker: &usize| {
                loads.iter().enumerate().map(|(member, load)| load + usize::from(member == *taker)).collect()
            };
            if !takers.is_empty() {
                reachable = reachable.iter().flat_map(|loads| takers.iter().map(|taker| give(loads, taker))).collect();
            }
        }
        reachable.iter().map(|loads| loads.iter().map(|load| load * load).sum()).min().unwrap()
    }
}

#[test]
fn uniform_moves_only_what_a_newcomer_needs_and_nothing_when_one_leaves() {
    let mut case = Case::new(&[100; 10]);
    case.add(0..10);
    case.assign(Assignor::Uniform);
    for members in 2..=100 {
        case.add(0..10);
        assert_eq!(case.assign(Assignor::Uniform), 1000 / members);
        assert!(case.spread() <= 1);
    }
    for leaver in (0..100).step_by(3).rev() {
        case.remove(leaver);
        assert_eq!(case.assign(Assignor::Uniform), 0);
        assert!(case.spread() <= 1);
    }
}

#[test]
fn uniform_shares_out_each_topic() {
    let mut case = Case::new(&[4, 4]);
    for _ in 0..2 {
        case.add(0..2);
        case.assign(Assignor::Uniform);
    }
    assert_eq!(case.targets[1].iter().filter(|partition| partition.topic == id(0)).count(), 2);
}

#[test]
fn uniform_is_as_even_as_unequal_subscriptions_allow() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut case = Case::new(&[0; 4].map(|_| random.i32(1..=4)));
        for _ in 0..7 {
            if case.wanted.len() == 5 {
                case.remove(random.usize(..5));
            }
            case.add((0..4).filter(|_| random.u8(..5) < 2));
            case.assign(Assignor::Uniform);
            assert_eq!(case.loads().iter().map(|load| load * load).sum::<usize>(), case.best_evenness(), "seed {seed}");
            assert_eq!(case.assign(Assignor::Uniform), 0, "seed {seed}");
        }
    }
}

#[test]
fn uniform_repairs_targets_that_overlap_or_are_out_of_range() {
    let mut case = Case::new(&[4]);
    case.add([0]);
    case.add([0]);
    case.targets.fill([-1, 0, 1, 4].map(|index| PartitionId { topic: id(0), index }).into());
    case.assign(Assignor::Uniform);
    assert_eq!(case.loads(), [2, 2]);
}

#[test]
fn uniform_copes_with_a_thousand_different_subscriptions() {
    let mut case = Case::new(&[100; 200]);
    let mut random = fastrand::Rng::with_seed(1);
    case.add(0..200);
    case.assign(Assignor::Uniform);
    for _ in 1..1000 {
        case.add((0..200).filter(|_| random.u8(..20) == 0));
    }
    case.assign(Assignor::Uniform);
    assert_eq!(case.spread(), 0);
}

#[test]
fn range_cuts_topics_alike() {
    let mut case = Case::new(&[5, 5, 1]);
    case.add(0..2);
    case.add(0..3);
    case.add(0..3);
    case.assign(Assignor::Range);
    let indexes = case.targets.iter().map(|target| target.iter().map(|partition| partition.index).collect::<Vec<_>>());
    assert_eq!(indexes.collect::<Vec<_>>(), [vec![0, 1, 0, 1], vec![2, 3, 2, 3, 0], vec![4, 4]]);
}

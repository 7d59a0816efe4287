//! Chooses which replicas of existing partitions to move.
//!
//! Each change lowers, in this order of weight: replicas that share a rack, unevenness within the topic, and unevenness
//! over the cluster. So any prefix of the changes is progress, and a rebalance that is made in batches ends.

use std::collections::BTreeMap;

use crate::{BrokerId, BrokerList, Image, OFFSETS_TOPIC, Partition, PartitionId, Record, Topic, TopicId};

/// Reordering a partition's replicas copies nothing, so only the size of a swap limits it.
const MAX_REORDERS: usize = 1000;

/// Where a partition's replicas will be once the move under way is complete.
pub(crate) fn destination(partition: &Partition) -> &BrokerList {
    partition.reassignment.as_ref().map_or(&partition.replicas, |moving| &moving.target)
}

/// Replicas or leaders, by broker.
#[derive(Default)]
struct Counts(BTreeMap<BrokerId, isize>);

impl Counts {
    fn of<'a>(brokers: impl Iterator<Item = &'a BrokerId>) -> Self {
        let mut counts = Self::default();
        brokers.for_each(|broker| counts.add(*broker, 1));
        counts
    }

    fn get(&self, broker: BrokerId) -> isize {
        self.0.get(&broker).copied().unwrap_or(0)
    }

    fn add(&mut self, broker: BrokerId, change: isize) {
        *self.0.entry(broker).or_default() += change;
    }
}

/// The counts within the topic at hand, and over the cluster.
struct Load<'a> {
    topic: Counts,
    cluster: &'a mut Counts,
}

impl Load<'_> {
    fn on(&self, broker: BrokerId) -> (isize, isize) {
        (self.topic.get(broker), self.cluster.get(broker))
    }

    fn add(&mut self, broker: BrokerId, change: isize) {
        self.topic.add(broker, change);
        self.cluster.add(broker, change);
    }

    /// Below zero if shifting one from `from` to `to` makes things more even.
    fn cost_of_shift(&self, from: BrokerId, to: BrokerId) -> (isize, isize) {
        let (from, to) = (self.on(from), self.on(to));
        (to.0 + 1 - from.0, to.1 + 1 - from.1)
    }
}

pub(crate) struct Outcome {
    pub records: Vec<Record>,
    /// The partitions that are moving or should be, whether or not `records` had room for them.
    pub pending: usize,
}

pub(crate) struct Balance<'a> {
    image: &'a Image,
    racks: BTreeMap<BrokerId, Option<String>>,
    /// The partitions whose destination changes. At most `room` may start to move.
    changed: BTreeMap<PartitionId, BrokerList>,
    room: usize,
    left_out: bool,
}

impl<'a> Balance<'a> {
    pub fn of(image: &'a Image, room: usize) -> Self {
        Self { image, racks: image.racks(), changed: BTreeMap::new(), room, left_out: false }
    }

    pub fn is_due(image: &Image) -> bool {
        let racks = image.racks();
        let is_unfit = |topic: &Topic| {
            let wanted = internal_factor(image, topic, racks.len());
            topic.partitions.iter().any(|partition| {
                let stray = partition.replicas.iter().any(|id| !racks.contains_key(id));
                stray || wanted.is_some_and(|wanted| partition.replication_factor() < wanted)
            })
        };
        image.balanced_racks != racks || image.topics.values().any(|topic| is_unfit(topic))
    }

    pub fn rebalance(mut self) -> Outcome {
        let image = self.image;
        let mut replicas = Counts::of(image.partitions().flat_map(|(_, partition)| destination(partition)));
        for topic in image.topics.values() {
            let (brokers, least) = (self.racks.len(), internal_factor(image, topic, self.racks.len()));
            self.fit(topic, &mut replicas, |present| Some(present.max(least.unwrap_or(0)).min(brokers)));
        }
        if image.balanced_racks != self.racks {
            while self.sweep(&mut replicas, Self::shift_replica, <[_]>::iter) {}
            let is_still = image.partitions().all(|(_, partition)| partition.reassignment.is_none());
            if is_still && self.changed.is_empty() && !self.left_out {
                self.room = self.room.max(MAX_REORDERS);
                let mut leaders = Counts::of(image.partitions().filter_map(|(_, state)| state.replicas.first()));
                while self.sweep(&mut leaders, Self::shift_leader, |replicas| replicas[..replicas.len().min(1)].iter())
                {
                }
            }
        }
        let moving =
            image.partitions().filter(|(id, state)| state.reassignment.is_some() && !self.changed.contains_key(id));
        let pending = moving.count() + self.changed.len() + usize::from(self.left_out);
        Outcome { pending, records: self.records() }
    }

    pub fn refit(mut self, topic: TopicId, factor: usize) -> Vec<Record> {
        let image = self.image;
        let mut replicas = Counts::of(image.partitions().flat_map(|(_, partition)| destination(partition)));
        if let Some(topic) = image.topics.get(&topic) {
            self.fit(topic, &mut replicas, |present| (present != factor).then_some(factor));
        }
        self.records()
    }

    fn records(self) -> Vec<Record> {
        self.changed.into_iter().map(|(partition, target)| Record::Reassign { partition, target }).collect()
    }

    fn planned<'b>(&'b self, id: PartitionId, partition: &'b Partition) -> &'b BrokerList {
        self.changed.get(&id).unwrap_or(destination(partition))
    }

    /// A move that is under way has its room already.
    fn has_room_for(&mut self, id: PartitionId, partition: &Partition) -> bool {
        let has_room =
            self.changed.len() < self.room || self.changed.contains_key(&id) || partition.reassignment.is_some();
        self.left_out |= !has_room;
        has_room
    }

    /// How many of `replicas`, apart from `except`, are in the rack of `broker`.
    fn rack_mates(&self, replicas: &[BrokerId], broker: BrokerId, except: BrokerId) -> isize {
        let rack = |id: &BrokerId| self.racks.get(id).and_then(Option::as_ref);
        let Some(own) = rack(&broker) else { return 0 };
        replicas.iter().filter(|id| **id != except && rack(id) == Some(own)).count() as isize
    }

    /// Takes each partition off the brokers that are leaving, and gives it `factor(present)` replicas, if any.
    fn fit(&mut self, topic: &Topic, cluster: &mut Counts, factor: impl Fn(usize) -> Option<usize>) {
        let mut load = Load { topic: Counts::of(topic.partitions.iter().flat_map(destination)), cluster };
        for (id, partition) in topic.partitions_by_id() {
            let present = destination(partition);
            let Some(factor) = factor(present.len()) else { continue };
            let mut target: BrokerList = present.iter().copied().filter(|id| self.racks.contains_key(id)).collect();
            if (target.len() == factor && target == *present) || !self.has_room_for(id, partition) {
                continue;
            }
            present.iter().for_each(|broker| load.add(*broker, -1));
            while target.len() > factor {
                let dispensable = |broker: &BrokerId| {
                    let (lags, follows) = (!partition.isr.contains(broker), target.first() != Some(broker));
                    (lags, follows, self.rack_mates(&target, *broker, *broker), load.on(*broker))
                };
                let dropped = target.iter().copied().max_by_key(dispensable);
                target.retain(|broker| Some(*broker) != dropped);
            }
            while target.len() < factor {
                let cost = |broker: &BrokerId| {
                    let (down, needs_copy) = (!self.image.is_active(*broker), !partition.isr.contains(broker));
                    (down, self.rack_mates(&target, *broker, *broker), needs_copy, load.on(*broker))
                };
                let Some(added) = self.racks.keys().copied().filter(|id| !target.contains(id)).min_by_key(cost) else {
                    break;
                };
                target.push(added);
            }
            target.iter().for_each(|broker| load.add(*broker, 1));
            self.changed.insert(id, target);
        }
    }

    /// Offers each partition one change, which spreads the changes over many. Returns whether any was made.
    fn sweep(
        &mut self,
        cluster: &mut Counts,
        improve: fn(&Self, &BrokerList, &Load) -> Option<(BrokerId, BrokerId)>,
        counted: fn(&[BrokerId]) -> std::slice::Iter<BrokerId>,
    ) -> bool {
        let mut improved = false;
        for topic in self.image.topics.values() {
            let planned = topic.partitions_by_id().flat_map(|(id, partition)| counted(self.planned(id, partition)));
            let mut load = Load { topic: Counts::of(planned), cluster };
            for (id, partition) in topic.partitions_by_id().filter(|(_, state)| state.reassignment.is_none()) {
                let Some((from, to)) = improve(self, self.planned(id, partition), &load) else { continue };
                if !self.has_room_for(id, partition) {
                    continue;
                }
                let swapped = |id: &BrokerId| [(from, to), (to, from)].iter().find(|s| s.0 == *id).map_or(*id, |s| s.1);
                let target: BrokerList = self.planned(id, partition).iter().map(swapped).collect();
                if target == partition.replicas {
                    self.changed.remove(&id);
                } else {
                    self.changed.insert(id, target);
                }
                load.add(from, -1);
                load.add(to, 1);
                improved = true;
            }
        }
        improved
    }

    fn shift_replica(&self, replicas: &BrokerList, load: &Load) -> Option<(BrokerId, BrokerId)> {
        let outsiders = self.racks.keys().filter(|id| !replicas.contains(id));
        let shifts = outsiders.flat_map(|to| replicas.iter().map(|from| (*from, *to)));
        let cost = |(from, to)| {
            let crowding = self.rack_mates(replicas, to, from) - self.rack_mates(replicas, from, from);
            (crowding, load.cost_of_shift(from, to))
        };
        shifts.min_by_key(|shift| cost(*shift)).filter(|shift| cost(*shift) < (0, (0, 0)))
    }

    fn shift_leader(&self, replicas: &BrokerList, load: &Load) -> Option<(BrokerId, BrokerId)> {
        let (&from, others) = replicas.split_first()?;
        let to = others.iter().copied().min_by_key(|to| load.cost_of_shift(from, *to))?;
        (load.cost_of_shift(from, to) < (0, 0)).then_some((from, to))
    }
}

/// The replication factor that an internal topic would get if it were created now.
fn internal_factor(image: &Image, topic: &Topic, brokers: usize) -> Option<usize> {
    crate::is_internal_topic(&topic.name).then(|| {
        let prefix = if topic.name == OFFSETS_TOPIC { "offsets.topic" } else { "transaction.state.log" };
        let configured = image.setting(None, &format!("{prefix}.replication.factor"));
        configured.unwrap_or_else(|| image.automatic_replication_factor()).min(brokers)
    })
}

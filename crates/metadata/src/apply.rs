//! What each record means at format level 1.

use std::sync::Arc;

use crate::config::Configs;
use crate::partition::{RESTORE_EPOCH_MARGIN, Surroundings, add, remove};
use crate::{
    Broker, BrokerId, BrokerList, BrokerState, Deletion, Image, Partition, PartitionId, Record, Registration, Swap,
    Topic, TopicId, Trust,
};

/// The partitions that a record touches.
#[derive(Clone, Copy)]
enum Reach {
    All,
    Topic(TopicId),
    Partition(PartitionId),
    ReplicasOn(BrokerId),
}

impl Image {
    pub fn commit(&mut self, swap: &Swap) {
        for record in &swap.records {
            self.apply(record);
        }
        self.writers.insert(swap.writer.clone(), swap.stamp);
        self.sequence += 1;
    }

    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Declare { brokers, settings } => {
                self.declared_brokers = *brokers;
                self.declared_settings = settings.clone();
                self.change(Reach::All, |_, _| {});
            }
            Record::SetBrokerConfigs { broker: None, configs } => {
                self.cluster_configs = configs.clone();
                self.change(Reach::All, |_, _| {});
            }
            Record::SetBrokerConfigs { broker: Some(broker), configs } => {
                self.broker_configs.insert(*broker, configs.clone());
                self.broker_configs.retain(|_, configs| !configs.is_empty());
            }
            Record::SetGroupConfigs { group, configs } => {
                let all = Arc::make_mut(&mut self.group_configs);
                match configs.is_empty() {
                    true => all.remove(group),
                    false => all.insert(group.clone(), configs.clone()),
                };
            }
            Record::Register { broker, registration, trust } => self.register(*broker, registration, *trust),
            Record::Stop { broker } => self.stop(*broker),
            Record::Fence { broker } => self.fence(*broker),
            Record::Unfence { broker } => {
                if let Some(found) = self.brokers.get_mut(broker) {
                    found.state = BrokerState::Active;
                    found.false_fences = found.false_fences.saturating_add(1);
                }
                self.change(Reach::ReplicasOn(*broker), |_, _| {});
            }
            Record::CreateTopic { id, name, configs, assignment } => self.create_topic(*id, name, configs, assignment),
            Record::AddPartitions { topic, assignment } => self.add_partitions(*topic, assignment),
            Record::SetTopicConfigs { topic, configs } => {
                if let Some(found) = self.topics.get_mut(topic) {
                    Arc::make_mut(found).configs = configs.clone();
                }
                self.change(Reach::Topic(*topic), |_, _| {});
            }
            Record::DeleteTopic { topic } => self.delete_topic(*topic),
            Record::ConfirmDeletion { broker, deletion } => {
                if let Some(pending) = self.deletions.get_mut(broker) {
                    pending.remove(deletion);
                }
                self.deletions.retain(|_, pending| !pending.is_empty());
            }
            Record::ChangeIsr { partition, based_on_epoch, isr } => {
                self.change(Reach::Partition(*partition), |partition, around| {
                    if partition.epoch == *based_on_epoch {
                        partition.set_isr(isr.clone(), around);
                    }
                });
            }
            Record::ConfirmSynced { partition } => {
                self.change(Reach::Partition(*partition), |partition, _| {
                    partition.doubted.retain(|id| !partition.isr.contains(id));
                });
            }
            Record::Elect { partition, leader, election } => {
                self.change(Reach::Partition(*partition), |partition, _| partition.elect(*leader, *election));
            }
            Record::ReportLogEnd { partition, end } => {
                self.change(Reach::Partition(*partition), |partition, _| partition.log_ends.push(*end));
            }
            Record::Disown { partition, broker } => {
                self.change(Reach::Partition(*partition), |partition, around| partition.disown(*broker, around));
            }
            Record::Reassign { partition, target } => {
                // A deletion that is still pending would hit the replica that is being added back.
                for broker in target {
                    if let Some(pending) = self.deletions.get_mut(broker) {
                        pending.retain(|old| (old.topic, old.partition) != (partition.topic, Some(partition.index)));
                    }
                }
                self.deletions.retain(|_, pending| !pending.is_empty());
                self.change(Reach::Partition(*partition), |partition, _| partition.start_move(target));
            }
            Record::Restore { waived } => self.restore(waived),
            Record::SetCredential { user, scram, sealed } => {
                Arc::make_mut(&mut self.access).set_credential(user, *scram, sealed.as_ref(), self.sequence);
            }
            Record::AddAcl(acl) => Arc::make_mut(&mut self.access).acls.add(acl),
            Record::RemoveAcl(acl) => Arc::make_mut(&mut self.access).acls.remove(acl),
            Record::SetQuota { entity, flow, rate } => Arc::make_mut(&mut self.access).quotas.set(entity, *flow, *rate),
            Record::ReserveProducerIds { count } => {
                self.next_producer_id = self.next_producer_id.saturating_add(*count);
            }
            Record::Admit { broker } => self.admitted = *broker,
            Record::Unregister { broker } => {
                self.brokers.remove(broker);
                self.broker_configs.remove(broker);
                self.admitted.take_if(|admitted| admitted == broker);
            }
            Record::Balanced { racks } => self.balanced_racks = racks.clone(),
            Record::RaiseFormatLevel { level } => self.format_level = self.format_level.max(*level),
        }
    }

    fn register(&mut self, broker: BrokerId, registration: &Registration, trust: Trust) {
        self.fence(broker);
        self.last_broker_epoch += 1;
        let registration = registration.clone();
        let admitted =
            Broker { epoch: self.last_broker_epoch, state: BrokerState::Active, false_fences: 0, registration };
        self.brokers.insert(broker, admitted);
        self.change(Reach::ReplicasOn(broker), |partition, _| {
            if trust != Trust::Vouches {
                remove(&mut partition.eligible, broker);
            }
            match trust {
                Trust::Vouches | Trust::Crashed => {}
                Trust::Restored => add(&mut partition.restored, broker),
                Trust::Blank => remove(&mut partition.quorum, broker),
            }
        });
    }

    fn restore(&mut self, waived: &[BrokerId]) {
        const PRODUCER_ID_MARGIN: i64 = 1_000_000_000;
        self.brokers.values_mut().for_each(|broker| broker.state = BrokerState::Fenced);
        self.last_broker_epoch += i64::from(RESTORE_EPOCH_MARGIN);
        self.next_producer_id = self.next_producer_id.saturating_add(PRODUCER_ID_MARGIN);
        self.change(Reach::All, |partition, _| partition.start_over(waived));
    }

    fn stop(&mut self, broker: BrokerId) {
        self.set_state(broker, BrokerState::Stopping);
        self.change(Reach::ReplicasOn(broker), |partition, around| {
            partition.log_ends.retain(|end| end.broker != broker);
            if partition.isr.iter().any(|id| around.is(*id, BrokerState::Active)) {
                partition.leave_isr(broker, around);
            }
        });
    }

    fn fence(&mut self, broker: BrokerId) {
        self.set_state(broker, BrokerState::Fenced);
        self.change(Reach::ReplicasOn(broker), |partition, around| {
            partition.log_ends.retain(|end| end.broker != broker);
            partition.leave_isr(broker, around);
        });
    }

    fn set_state(&mut self, broker: BrokerId, state: BrokerState) {
        if let Some(found) = self.brokers.get_mut(&broker) {
            found.state = state;
        }
    }

    fn create_topic(&mut self, id: TopicId, name: &str, configs: &Configs, assignment: &[BrokerList]) {
        let topic = Topic { id, name: name.to_owned(), configs: configs.clone(), partitions: Vec::new() };
        self.topics.insert(id, Arc::new(topic));
        Arc::make_mut(&mut self.topic_ids).insert(name.to_owned(), id);
        self.add_partitions(id, assignment);
    }

    fn add_partitions(&mut self, topic: TopicId, assignment: &[BrokerList]) {
        let Some(durability) = self.topics.get(&topic).map(|found| self.durability(&found.configs)) else { return };
        let around = Surroundings { brokers: &self.brokers, configured_min_isr: None, durability };
        if let Some(found) = self.topics.get_mut(&topic) {
            let created = assignment.iter().map(|replicas| Partition::create(replicas, around));
            Arc::make_mut(found).partitions.extend(created);
        }
    }

    fn delete_topic(&mut self, topic: TopicId) {
        let Some(gone) = self.topics.remove(&topic) else { return };
        Arc::make_mut(&mut self.topic_ids).remove(&gone.name);
        let deletion = Deletion { topic, partition: None, sequence: self.sequence };
        for broker in gone.partitions.iter().flat_map(|partition| &partition.replicas) {
            self.deletions.entry(*broker).or_default().insert(deletion);
        }
    }

    /// Edits and settles each partition in reach. Topics in which nothing changes stay shared with older images.
    fn change(&mut self, reach: Reach, edit: impl Fn(&mut Partition, Surroundings)) {
        let topics: Vec<TopicId> = match reach {
            Reach::Topic(topic) | Reach::Partition(PartitionId { topic, .. }) => vec![topic],
            Reach::All | Reach::ReplicasOn(_) => self.topics.keys().copied().collect(),
        };
        for id in topics {
            let Some(configs) = self.topics.get(&id).map(|topic| &topic.configs) else { continue };
            let (configured_min_isr, durability) = (self.configured_min_isr(configs), self.durability(configs));
            let around = Surroundings { brokers: &self.brokers, configured_min_isr, durability };
            let Some(topic) = self.topics.get_mut(&id) else { continue };
            let indexes = match reach {
                Reach::Partition(only) => only.index..only.index.saturating_add(1),
                _ => 0..topic.partitions.len() as i32,
            };
            for index in indexes {
                let Some(before) = topic.partition(index) else { continue };
                if matches!(reach, Reach::ReplicasOn(broker) if !before.replicas.contains(&broker)) {
                    continue;
                }
                let mut after = before.clone();
                edit(&mut after, around);
                after.settle(around);
                if after == *before {
                    continue;
                }
                after.epoch = after.epoch.saturating_add(1);
                for broker in before.replicas.iter().filter(|broker| !after.replicas.contains(broker)) {
                    let deletion = Deletion { topic: id, partition: Some(index), sequence: self.sequence };
                    self.deletions.entry(*broker).or_default().insert(deletion);
                }
                Arc::make_mut(topic).partitions[index as usize] = after;
            }
        }
    }
}

//! Brings the engine's partitions in line with a new image.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use taffrail_log::LogConfig;
use taffrail_metadata::config::TopicConfig;
use taffrail_metadata::{BrokerId, Deletion, Image, PartitionId, Topic, is_internal_topic};

use super::context::{Settings, log_id, partition_id};
use super::partition::Replica;
use super::{Change, Effect, Engine, Hosted, HostedTopic};

fn log_config(config: &TopicConfig, image: &Image) -> LogConfig {
    LogConfig {
        segment_bytes: config.segment_bytes as _,
        segment_ms: config.segment_ms,
        index_interval_bytes: config.index_interval_bytes as _,
        segment_index_bytes: config.segment_index_bytes as _,
        retention_ms: config.retention_ms,
        retention_bytes: config.retention_bytes.map(|bytes| bytes as _),
        delete: config.delete,
        compact: config.compact,
        delete_retention_ms: config.delete_retention_ms,
        min_compaction_lag_ms: config.min_compaction_lag_ms,
        max_compaction_lag_ms: config.max_compaction_lag_ms,
        min_cleanable_dirty_ratio: config.min_cleanable_dirty_ratio,
        producer_id_expiration_ms: image.number("producer.id.expiration.ms"),
        max_producers: image.number("producer.max.ids.per.partition") as _,
        max_volume_producers: image.number("producer.max.ids.per.broker") as _,
    }
}

fn settings(image: &Image) -> Settings {
    Settings {
        max_lag_ms: image.number("replica.lag.time.max.ms") as u64,
        restore_preferred_leaders: image.flag("auto.leader.rebalance.enable"),
        followers_serve: super::view::followers_serve(image),
    }
}

impl Engine {
    pub(super) fn apply_image(&mut self, image: Arc<Image>) {
        let before = std::mem::replace(&mut self.cx.image, image.clone());
        self.cx.settings = settings(&image);
        self.cx.volume.set_scrub_interval_ms(image.number("log.scrub.interval.ms") as _);
        self.note_brokers(&before, &image);

        // A process that was superseded must not act on what the image says of its id (rule 14).
        let superseded = self.cx.me.find(&image).is_none();
        let me = self.cx.me.id;
        let assigned = |id: &PartitionId| !superseded && image.partition(*id).is_some_and(|p| p.replicas.contains(&me));
        for (_, replica) in self.replicas.extract_if(.., |id, _| !assigned(id)) {
            replica.retire(&mut self.cx);
        }
        if superseded {
            self.cx.effects.push(Effect::Fail(format!("another process has registered as broker {me}")));
            return;
        }

        self.topics.retain(|id, _| image.topics.contains_key(id));
        let same_defaults =
            (&before.declared_settings, &before.cluster_configs) == (&image.declared_settings, &image.cluster_configs);
        for topic in image.topics.values() {
            let earlier = before.topics.get(&topic.id).filter(|_| same_defaults);
            if !earlier.is_some_and(|earlier| Arc::ptr_eq(earlier, topic)) {
                let same_config = earlier.is_some_and(|earlier| earlier.configs == topic.configs);
                let kept = self.topics.get(&topic.id).filter(|_| same_config).map(|hosted| hosted.config.clone());
                self.host(topic, kept.unwrap_or_else(|| Arc::new(image.topic_config(&topic.configs))));
            }
        }
        self.update_seats();
        self.carry_out_deletions(&image);
        self.set_throttles();
        for (session, offer) in std::mem::take(&mut self.early_offers).into_values() {
            self.consider(session, offer);
        }
        self.cx.effects.push(Effect::Publish(Arc::new(Hosted {
            topics: self.topics.clone(),
            followers_serve: self.cx.settings.followers_serve,
            fetch_max_bytes: image.number("fetch.max.bytes") as usize,
            image,
        })));
    }

    /// A broker's state decides whether it may join an ISR or take a partition over.
    fn note_brokers(&mut self, before: &Image, image: &Image) {
        for (id, broker) in &image.brokers {
            if before.brokers.get(id) != Some(broker) {
                self.cx.active_since_ms.insert(*id, self.cx.now.monotonic_ms);
                self.touch_shared_with(*id);
            }
        }
    }

    fn host(&mut self, topic: &Topic, config: Arc<TopicConfig>) {
        let cx = &mut self.cx;
        let log_config = Arc::new(log_config(&config, &cx.image));
        let tally = self.topics.get(&topic.id).map(|hosted| hosted.tally.clone()).unwrap_or_default();
        let mut views = Vec::with_capacity(topic.partitions.len());
        for (id, state) in topic.partitions_by_id() {
            if !state.replicas.contains(&cx.me.id) {
                views.push(None);
                continue;
            }
            let replica = self.replicas.entry(id).or_insert_with(|| {
                cx.volume.ensure(log_id(id), log_config.clone());
                // Without their offsets topic, groups could not even read from a full disk.
                if is_internal_topic(&topic.name) {
                    cx.volume.set_essential(log_id(id));
                }
                Replica::new(id, config.clone(), tally.clone(), cx)
            });
            let reconfigured = !Arc::ptr_eq(&replica.local.config, &config);
            if reconfigured {
                cx.volume.ensure(log_id(id), log_config.clone());
            }
            if reconfigured || replica.local.state.epoch != state.epoch {
                replica.update(state, &config, cx);
            }
            views.push(Some(replica.local.view.clone()));
        }
        self.topics.insert(topic.id, Arc::new(HostedTopic { config, views, tally }));
    }

    /// Data goes only on an explicit record. A log that the image merely does not mention stays (rule 6).
    fn carry_out_deletions(&mut self, image: &Image) {
        let pending = image.deletions.get(&self.cx.me.id).cloned().unwrap_or_default();
        self.deleted.retain(|deletion| pending.contains(deletion));
        let mut due: Vec<Deletion> = pending.difference(&self.deleted).copied().collect();
        if due.is_empty() {
            return;
        }
        let ordered: BTreeSet<_> = due.iter().map(|deletion| (deletion.topic, deletion.partition)).collect();
        let is_ordered = |id: &PartitionId| [None, Some(id.index)].iter().any(|p| ordered.contains(&(id.topic, *p)));
        let mut doomed = self.cx.volume.ids();
        doomed.retain(|id| is_ordered(&partition_id(*id)) && !self.replicas.contains_key(&partition_id(*id)));
        for &id in &doomed {
            if let Err(error) = self.cx.volume.delete(id) {
                self.cx.report(partition_id(id), "delete", &error);
                due.retain(|deletion| deletion.topic != id.topic);
            }
        }
        self.deleted.extend(&due);
        self.unconfirmed.push((due, doomed));
    }

    pub(super) fn confirm_deletions(&mut self) {
        let cx = &mut self.cx;
        let durable = |(_, logs): &mut (_, Vec<_>)| !logs.iter().any(|id| cx.volume.is_deletion_pending(*id));
        cx.changes.extend(self.unconfirmed.extract_if(.., durable).map(|(done, _)| Change::ConfirmDeletions(done)));
    }

    /// A follower's rate is shared evenly among the leaders that are moving partitions to it.
    pub(super) fn set_throttles(&mut self) {
        let cx = &mut self.cx;
        let mut senders: BTreeMap<BrokerId, BTreeSet<BrokerId>> = BTreeMap::new();
        for (_, partition) in cx.image.partitions() {
            let adding = partition.reassignment.iter().flat_map(|moving| moving.adding());
            for follower in adding.filter(|follower| !partition.isr.contains(follower)) {
                senders.entry(follower).or_default().extend(partition.leader);
            }
        }
        let rate = |broker, name| cx.image.setting::<i64>(Some(broker), name).unwrap_or(i64::MAX);
        cx.move_throttle.set_rate(rate(cx.me.id, "leader.replication.throttled.rate"));
        for (follower, link) in &mut cx.links {
            let sharing = senders.get(follower).map_or(1, |leaders| leaders.len().max(1));
            link.throttle.set_rate(rate(*follower, "follower.replication.throttled.rate") / sharing as i64);
        }
    }
}

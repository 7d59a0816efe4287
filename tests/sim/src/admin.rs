//! What people do to the cluster: found it, create topics, and change them in mid-flight.

use std::sync::Arc;

use taffrail_broker::replica::{Input, Trim};
use taffrail_metadata::config::Configs;
use taffrail_metadata::proposals::{self, ConfigEdit, Layout, Proposed};
use taffrail_metadata::{
    BrokerId, BrokerList, Image, OFFSETS_TOPIC, PartitionId, Record, TRANSACTIONS_TOPIC, is_internal_topic,
};
use taffrail_protocol::ErrorCode;
use taffrail_store::{MemoryStore, Metadata, Options, create_head};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::faults::Profile;
use crate::process::Step;
use crate::producer::Producer;
use crate::world::{Event, World};
use crate::{Checked, Violation};

const TOPICS: [&str; 2] = ["a", "b"];

pub async fn found_cluster(store: &MemoryStore, profile: &Profile, rng: &mut fastrand::Rng) -> Checked<Metadata> {
    let cannot = |error: String| Violation(format!("cannot found the cluster: {error}"));
    let settings = [("replica.lag.time.max.ms", profile.max_lag_ms), ("log.segment.bytes", rng.u64(2_000..60_000))];
    let mut settings: Configs = settings.map(|(name, value)| (name.to_owned(), value.to_string())).into();
    settings.insert("log.scrub.interval.ms".into(), "15000".into());
    if rng.bool() {
        settings
            .insert("replica.selector.class".into(), "org.apache.kafka.common.replica.RackAwareReplicaSelector".into());
    }
    let records = vec![Record::Declare { brokers: Some(profile.brokers), settings }];
    create_head(store, "admin", Uuid::from_u128(rng.u128(..)), records).await.map_err(|e| cannot(e.to_string()))?;
    let options = Options { writer: "admin".into(), local_copy: None, seed: rng.u64(..) };
    Metadata::start(Arc::new(store.connect()), options).await.map_err(|error| cannot(error.to_string()))
}

impl World {
    pub fn administer(&mut self, proposal: impl FnMut(&Image) -> Proposed + Send + 'static) {
        let outcome = self.admin.propose(proposal);
        tokio::spawn(async { drop(outcome.await) });
    }

    /// Follows the image: creates the topics once the brokers are there, and gives each partition its producers.
    pub fn review_image(&mut self) {
        let image = self.image();
        if std::mem::replace(&mut self.ledger.reviewed_sequence, image.sequence) == image.sequence {
            return;
        }
        if !self.profile.is_calm() && image.topics.is_empty() && image.brokers.len() == self.machines.len() {
            self.create_topics();
        }
        for (id, state) in image.partitions() {
            let (leader, epoch) = (state.leader, state.leader_epoch);
            tracing::info!(
                "image {}: {} {id} leader {leader:?}@{epoch} of {:?} isr {:?} eligible {:?} quorum {:?} doubted {:?}",
                image.sequence,
                image.partition_name(id),
                state.replicas,
                state.isr,
                state.eligible,
                state.quorum,
                state.doubted
            );
            if !self.profile.is_calm()
                && self.producers.iter().all(|producer| producer.partition != id)
                && !self.is_internal(id)
            {
                for _ in 0..self.rng.usize(1..=2) {
                    let producer = Producer::new(id, self.new_id() as i64);
                    self.after(0..=5, Event::Produce(self.producers.len()));
                    self.producers.push(producer);
                }
            }
        }
        self.start_transactions();
        self.ledger.review(&image);
        let in_sync =
            |broker| image.partitions().all(|(_, p)| p.isr.contains(&broker) || !p.replicas.contains(&broker));
        let is_new = |broker, epoch| image.brokers.get(&broker).is_some_and(|found| found.epoch > epoch);
        self.ledger.losses.retain(|broker, (_, epoch)| !(is_new(*broker, *epoch) && in_sync(*broker)));
    }

    fn create_topics(&mut self) {
        for name in TOPICS {
            let factor = if self.one_in(5) { self.rng.i16(1..=self.profile.brokers as i16) } else { 3 };
            let layout = Layout::Counts { partitions: Some(self.rng.i32(1..=2)), replication_factor: Some(factor) };
            let mut configs = Configs::new();
            if self.one_in(3) {
                configs.insert("durability".into(), "Replicated".into());
            }
            let id = self.new_uuid();
            self.administer(move |image| proposals::create_topic(image, id, name, &layout, &configs));
        }
        let compacted = [("cleanup.policy", "compact"), ("delete.retention.ms", "0"), ("segment.bytes", "1024")];
        let configs: Configs = compacted.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        for name in [OFFSETS_TOPIC].into_iter().chain(self.profile.has_transactions.then_some(TRANSACTIONS_TOPIC)) {
            let (id, layout) = (self.new_uuid(), Layout::Counts { partitions: Some(1), replication_factor: None });
            let configs = configs.clone();
            self.administer(move |image| proposals::create_topic(image, id, name, &layout, &configs));
        }
    }

    pub fn is_internal(&self, partition: PartitionId) -> bool {
        self.image().topics.get(&partition.topic).is_some_and(|topic| is_internal_topic(&topic.name))
    }

    pub fn any_partition(&mut self) -> Option<PartitionId> {
        self.rng.choice(self.image().partitions().map(|(id, _)| id).collect::<Vec<_>>())
    }

    pub fn reassign(&mut self) {
        let Some(partition) = self.any_partition() else { return };
        let mut target: Vec<BrokerId> = self.brokers().collect();
        self.rng.shuffle(&mut target);
        target.truncate(if self.one_in(4) { self.rng.usize(1..=4) } else { 3 });
        let target = (!self.one_in(4)).then(|| BrokerList::from_vec(target));
        self.administer(move |image| proposals::reassign(image, partition, target.as_ref()));
    }

    pub fn reconfigure(&mut self) {
        let name = TOPICS[self.rng.usize(..TOPICS.len())];
        let (config, value) = match self.rng.u8(..5) {
            0 => ("durability", if self.rng.bool() { "Disk" } else { "Replicated" }.to_owned()),
            1 => ("flush.messages", self.rng.u32(1..20).to_string()),
            _ => ("min.insync.replicas", self.rng.u8(1..=3).to_string()),
        };
        let edits = [ConfigEdit::Set(config.to_owned(), value)];
        self.administer(move |image| proposals::alter_topic_configs(image, name, &edits));
    }

    pub fn elect_preferred(&mut self) {
        if let Some(partition) = self.any_partition() {
            self.administer(move |image| proposals::elect_preferred(image, partition));
        }
    }

    /// Deletes the older half of a partition, which sends any follower that is far behind past the log's start.
    pub fn trim(&mut self) {
        let Some(partition) = self.any_partition().filter(|id| !self.is_internal(*id)) else { return };
        let Some(pid) = self.find_leader(partition) else { return };
        let history = self.ledger.history(partition);
        let offset = history.batches.last_key_value().map_or(0, |(last, _)| last / 2);
        history.trim_asked = history.trim_asked.max(offset);
        let (reply, outcome) = oneshot::channel();
        let trims = vec![Trim { partition, offset: Some(offset) }];
        self.after(1..=10, Event::Step(pid, Step::Input(Input::Trim { trims, timeout_ms: 5_000, reply })));
        let inbox = self.inbox.clone();
        tokio::spawn(async move {
            if outcome.await.is_ok_and(|outcomes| outcomes[0].error == ErrorCode::NONE) {
                drop(inbox.send(Event::Trimmed(partition, offset)));
            }
        });
    }
}

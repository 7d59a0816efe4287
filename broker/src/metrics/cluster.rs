//! The series of the cluster and of its partitions. Each comes from one broker, which the image names. The controller
//! would not do: there is none for a Lease's duration after it has died, or while the API is down.

use taffrail_metadata::{BrokerId, Image, Partition};

use super::page::{Page, Table, flag};
use super::{Scrape, catalog};

/// The broker that speaks for the cluster.
fn reporter(image: &Image) -> Option<BrokerId> {
    image.unfenced_brokers().map(|(id, _)| id).min_by_key(|id| (!image.is_active(*id), *id))
}

/// The leader, or else a replica that runs.
pub(super) fn speaker(image: &Image, partition: &Partition) -> Option<BrokerId> {
    partition.leader.or_else(|| partition.replicas.iter().copied().find(|id| image.is_active(*id)))
}

impl Scrape<'_> {
    pub(super) fn cluster(&self, page: &mut Page) {
        let image = &self.image;
        if !self.is_informed || reporter(image) != Some(self.broker.me.id) {
            return;
        }
        page.set(catalog::BROKERS, image.unfenced_brokers().count() as f64);
        let mut info = Table::new([catalog::BROKER_INFO], self.detail);
        for (id, broker) in image.unfenced_brokers() {
            let address = broker.registration.listeners.values().next().map(ToString::to_string);
            info.row(&[&id.to_string(), &address.unwrap_or_default()], [1.0]);
        }
        page.add(info);
        let mut up = Table::new([catalog::BROKER_UP], self.detail);
        for id in image.assignable_brokers() {
            up.row(&[&id.to_string()], [flag(image.unfenced_brokers().any(|(found, _)| found == id))]);
        }
        page.add(up);
        let mut topics = Table::new([catalog::TOPIC_PARTITIONS], self.detail);
        image.topics.values().for_each(|topic| topics.row(&[&topic.name], [topic.partitions.len() as f64]));
        page.add(topics);
        page.set(catalog::OFFLINE, self.count(|partition| partition.leader.is_none()));
        page.set(catalog::REASSIGNING, self.count(|partition| partition.reassignment.is_some()));
    }

    pub(super) fn partitions(&self, page: &mut Page) {
        use catalog::{CURRENT_OFFSET, IN_SYNC, IS_UNDER_REPLICATED, LEADER, OLDEST_OFFSET, PREFERRED, REPLICAS};
        let families = [CURRENT_OFFSET, OLDEST_OFFSET, LEADER, REPLICAS, IN_SYNC, PREFERRED, IS_UNDER_REPLICATED];
        let (image, reporter, mut table) = (&self.image, reporter(&self.image), Table::new(families, self.detail));
        let is_ours = |partition| self.is_informed && speaker(image, partition).or(reporter) == Some(self.broker.me.id);
        for topic in image.topics.values() {
            for (id, partition) in topic.partitions_by_id().filter(|(_, partition)| is_ours(partition)) {
                let offsets = self.offsets.best(id, &self.hosted);
                let values = [
                    offsets.map(|offsets| offsets.high_watermark as f64),
                    offsets.map(|offsets| offsets.start_offset as f64),
                    Some(partition.leader.unwrap_or(-1).into()),
                    Some(partition.replicas.len() as f64),
                    Some(partition.isr.len() as f64),
                    Some(flag(partition.leader == partition.preferred_leader())),
                    Some(flag(partition.isr.len() < partition.replication_factor())),
                ];
                table.row(&[&topic.name, &id.index.to_string()], values);
            }
        }
        page.add(table);

        let me = self.broker.me.id;
        let is_led = |partition: &Partition| self.is_informed && partition.leader == Some(me);
        let health = image.health_of(is_led);
        page.set(catalog::HOSTED, self.count(|partition| partition.replicas.contains(&me)));
        page.set(catalog::LED, self.count(is_led));
        page.set(catalog::UNDER_REPLICATED, health.under_replicated as f64);
        page.set(catalog::UNDER_MIN_ISR, health.under_min_isr as f64);
    }

    fn count(&self, counts: impl Fn(&Partition) -> bool) -> f64 {
        self.image.partitions().filter(|(_, partition)| counts(partition)).count() as f64
    }
}

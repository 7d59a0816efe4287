//! Counts elections and ISR changes, from one image to the next.

use std::sync::Arc;

use taffrail_metadata::BrokerList;

use crate::broker::Broker;

pub(super) async fn count(broker: &Broker) {
    let (me, events, mut images) = (Some(broker.me.id), &broker.metrics.events, broker.metadata.subscribe());
    let lacking = |those: &BrokerList, among: &BrokerList| those.iter().filter(|id| !among.contains(id)).count() as u64;
    let mut before = images.borrow_and_update().clone();
    while images.changed().await.is_ok() {
        let image = images.borrow_and_update().clone();
        for topic in image.topics.values() {
            let Some(earlier) = before.topics.get(&topic.id).filter(|earlier| !Arc::ptr_eq(earlier, topic)) else {
                continue;
            };
            for (old, new) in earlier.partitions.iter().zip(&topic.partitions).filter(|(_, new)| new.leader == me) {
                events.elections.inc_by((old.leader != me).into());
                events.isr_shrinks.inc_by(lacking(&old.isr, &new.isr));
                events.isr_expands.inc_by(lacking(&new.isr, &old.isr));
            }
        }
        before = image;
    }
}

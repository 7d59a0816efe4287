//! Plans moves with the rules that the operator uses, and carries them out through Kafka's admin API.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use taffrail_metadata::proposals::{self, MAX_CONCURRENT_MOVES};
use taffrail_metadata::{
    Broker, BrokerId, BrokerState, FORMAT_LEVEL, Image, OFFSETS_TOPIC, Partition, Record, Registration,
    TRANSACTIONS_TOPIC, Topic,
};
use uuid::Uuid;

use crate::client::{self, Client, Place};
use crate::failure::fail;
use crate::ui::Progress;
use crate::units::{count, some_of};

const POLL: Duration = Duration::from_millis(250);

#[derive(Serialize)]
pub struct Move {
    #[serde(flatten)]
    pub place: Place,
    pub from: Vec<BrokerId>,
    pub to: Vec<BrokerId>,
}

/// As much of the cluster's image as its clients can see.
pub struct Model {
    image: Image,
    topics: Vec<client::Topic>,
}

impl Model {
    /// No replica is planned for the brokers that are `left_out`.
    pub async fn read(client: &Client, left_out: &[BrokerId]) -> Result<Self> {
        let (moves, (_, brokers), topics) = (client.moves().await?, client.brokers().await?, client.topics().await?);
        if !moves.is_empty() {
            bail!("{} still moving: wait, or run `taffrail rebalance --cancel`", count(moves.len(), "partition"));
        }
        if let Some(unknown) = left_out.iter().find(|id| brokers.iter().all(|broker| broker.id != **id)) {
            fail!(NotFound, "there is no broker {unknown}");
        }
        let mut image = Image::new(Uuid::nil());
        for broker in brokers.into_iter().filter(|broker| !left_out.contains(&broker.id)) {
            let registration = Registration {
                incarnation: Uuid::nil(),
                volume: Uuid::nil(),
                claim: None,
                peer: broker.endpoint,
                listeners: BTreeMap::new(),
                rack: broker.rack,
                max_format_level: FORMAT_LEVEL,
            };
            let state = if broker.is_fenced { BrokerState::Fenced } else { BrokerState::Active };
            image.brokers.insert(broker.id, Broker { epoch: 0, state, false_fences: 0, registration });
        }
        for topic in &topics {
            let partitions = topic.partitions.iter().map(|partition| Partition {
                replicas: partition.replicas.as_slice().into(),
                isr: partition.isr.as_slice().into(),
                ..Partition::default()
            });
            let (id, name, configs) = (topic.id, topic.name.clone(), BTreeMap::new());
            Arc::make_mut(&mut image.topic_ids).insert(name.clone(), id);
            image.topics.insert(id, Arc::new(Topic { id, name, configs, partitions: partitions.collect() }));
            // The rules would otherwise give an internal topic the default factor.
            for (name, prefix) in [(OFFSETS_TOPIC, "offsets.topic"), (TRANSACTIONS_TOPIC, "transaction.state.log")] {
                let setting = (format!("{prefix}.replication.factor"), topic.replication_factor().to_string());
                image.declared_settings.extend((topic.name == name).then_some(setting));
            }
        }
        Ok(Self { image, topics })
    }

    pub fn rebalance(mut self) -> Result<Vec<Move>> {
        let brokers = self.image.brokers.len();
        let too_wide = self.topics.iter().filter(|topic| topic.partitions.iter().any(|p| p.replicas.len() > brokers));
        if let names @ [_, ..] = too_wide.map(|topic| &topic.name).collect::<Vec<_>>().as_slice() {
            bail!(
                "{} would be left, and these topics have more replicas: {}",
                count(brokers, "broker"),
                some_of(names)
            );
        }
        loop {
            let records = proposals::rebalance(&self.image).map_err(|refusal| anyhow!(refusal.message))?;
            if !self.apply(records) {
                return Ok(self.moves());
            }
        }
    }

    pub fn refit(mut self, topic: &str, factor: usize) -> Result<Vec<Move>> {
        let records = proposals::set_replication_factor(&self.image, topic, factor);
        self.apply(records.map_err(|refusal| anyhow!(refusal.message))?);
        Ok(self.moves())
    }

    /// Completes each move at once. Returns whether there was any.
    fn apply(&mut self, records: Vec<Record>) -> bool {
        let mut has_moved = false;
        for record in records {
            if let Record::Reassign { partition, target } = record
                && let Some(topic) = self.image.topics.get_mut(&partition.topic)
                && let Some(state) = Arc::make_mut(topic).partitions.get_mut(partition.index as usize)
            {
                (state.isr, state.replicas, has_moved) = (target.clone(), target, true);
            }
        }
        has_moved
    }

    fn moves(&self) -> Vec<Move> {
        let moves = self.topics.iter().flat_map(client::Topic::places).filter_map(|(place, before)| {
            let to = self.image.topic_named(&place.topic)?.partition(place.partition)?.replicas.to_vec();
            (to != before.replicas).then(|| Move { place, from: before.replicas.clone(), to })
        });
        moves.collect()
    }
}

/// Keeps a bounded number of moves under way, until all have ended.
pub async fn carry_out(client: &Client, moves: &[Move]) -> Result<()> {
    if moves.is_empty() {
        return Ok(());
    }
    let (mut progress, mut started) = (Progress::new("Moving partitions", moves.len()), 0);
    loop {
        let under_way = client.moves().await?;
        let ours: Vec<_> =
            moves[..started].iter().map(|one| &one.place).filter(|one| under_way.contains_key(one)).collect();
        progress.set(started - ours.len(), &some_of(&ours));
        if started == moves.len() && ours.is_empty() {
            break;
        }
        let next = &moves[started..moves.len().min(started + MAX_CONCURRENT_MOVES.saturating_sub(under_way.len()))];
        if !next.is_empty() {
            client.reassign(next.iter().map(|one| (one.place.clone(), Some(one.to.clone()))).collect()).await?;
            started += next.len();
        }
        tokio::time::sleep(POLL).await;
    }
    let topics = client.topics().await?;
    let now: BTreeMap<_, _> = topics.iter().flat_map(client::Topic::places).collect();
    let strayed = moves.iter().filter(|one| now.get(&one.place).is_some_and(|partition| partition.replicas != one.to));
    match strayed.map(|one| &one.place).collect::<Vec<_>>().as_slice() {
        [] => Ok(()),
        places => bail!("somebody else cancelled or changed the moves of {}", some_of(places)),
    }
}

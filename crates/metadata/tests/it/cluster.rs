//! An image with short ways to act on it.

use std::collections::BTreeMap;

use taffrail_metadata::proposals::{self, Actor, ConfigEdit, Layout, Proposed, VolumeEvidence};
use taffrail_metadata::*;
use uuid::Uuid;

pub const PARTITION: PartitionId = PartitionId { topic: Uuid::from_u128(7), index: 0 };

#[derive(Clone, Copy)]
pub enum Restart {
    Clean,
    Crashed,
    /// With a log that cannot be opened.
    Damaged,
    RolledBack,
    OnAnotherClaim,
    Wiped,
}

pub struct Cluster {
    pub image: Image,
    /// Every swap so far.
    pub swaps: Vec<Swap>,
    next_uuid: u128,
}

impl Cluster {
    pub fn of(brokers: i32) -> Self {
        let mut cluster = Self { image: Image::new(Uuid::from_u128(1)), swaps: Vec::new(), next_uuid: 100 };
        (0..brokers).for_each(|broker| cluster.restart(broker, Restart::Wiped));
        cluster
    }

    /// Four brokers, and the topic "t" with one partition on `replicas`.
    pub fn with_partition(replicas: &[BrokerId]) -> Self {
        let mut cluster = Self::of(4);
        let layout = Layout::Assigned(vec![replicas.into()]);
        cluster.run(|image| proposals::create_topic(image, PARTITION.topic, "t", &layout, &BTreeMap::new())).unwrap();
        cluster
    }

    pub fn run(&mut self, proposal: impl FnOnce(&Image) -> Proposed) -> Result<(), Reason> {
        let records = proposal(&self.image).map_err(|refusal| refusal.reason)?;
        let swap = Swap { writer: "test".into(), stamp: Stamp { counter: self.image.sequence + 1, nonce: 9 }, records };
        self.image.commit(&swap);
        self.swaps.push(swap);
        Ok(())
    }

    pub fn uuid(&mut self) -> Uuid {
        self.next_uuid += 1;
        Uuid::from_u128(self.next_uuid)
    }

    pub fn actor(&self, id: BrokerId) -> Actor {
        Actor { id, epoch: self.image.brokers[&id].epoch }
    }

    pub fn state(&self) -> &Partition {
        self.image.partition(PARTITION).unwrap()
    }

    pub fn restart(&mut self, broker: BrokerId, how: Restart) {
        let before = self.image.brokers.get(&broker).map(|found| found.registration.clone());
        let last = before.as_ref().map(|registration| registration.incarnation);
        let evidence = VolumeEvidence {
            incarnations: last.filter(|_| !matches!(how, Restart::RolledBack)).into_iter().collect(),
            shutdown_token: last.filter(|_| matches!(how, Restart::Clean | Restart::OnAnotherClaim)),
            unusable: matches!(how, Restart::Damaged).then_some(PARTITION).into_iter().collect(),
        };
        let registration = Registration {
            incarnation: self.uuid(),
            volume: before.filter(|_| !matches!(how, Restart::Wiped)).map_or(self.uuid(), |before| before.volume),
            claim: matches!(how, Restart::OnAnotherClaim).then(|| "another".to_owned()),
            peer: Endpoint { host: "peer".into(), port: 1 },
            listeners: BTreeMap::new(),
            rack: Some(format!("rack-{}", broker % 3)),
            max_format_level: FORMAT_LEVEL,
        };
        self.run(|image| proposals::register(image, broker, &registration, &evidence)).unwrap();
    }

    pub fn fence(&mut self, brokers: &[BrokerId]) {
        for &broker in brokers {
            let actor = self.actor(broker);
            self.run(|image| proposals::resign(image, actor)).unwrap();
        }
    }

    pub fn change_isr(&mut self, joining: &[BrokerId], leaving: &[BrokerId]) -> Result<(), Reason> {
        let (leader, epoch) = (self.actor(self.state().leader.unwrap()), self.state().epoch);
        let joining: Vec<Actor> = joining.iter().map(|id| self.actor(*id)).collect();
        self.run(|image| proposals::change_isr(image, leader, PARTITION, epoch, &joining, leaving))
    }

    pub fn report(&mut self, broker: BrokerId, epoch: i32, offset: i64) {
        let (actor, leader_epoch, end) =
            (self.actor(broker), self.state().leader_epoch, LogEnd { broker, epoch, offset });
        self.run(|image| proposals::report_log_end(image, actor, PARTITION, leader_epoch, end)).unwrap();
    }

    pub fn stop_waiting(&mut self) {
        let leader_epoch = self.state().leader_epoch;
        self.run(|image| proposals::recover_after_waiting(image, PARTITION, leader_epoch)).unwrap();
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.run(|image| proposals::alter_topic_configs(image, "t", &[ConfigEdit::Set(name.into(), value.into())]))
            .unwrap();
    }
}

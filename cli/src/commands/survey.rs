//! One look at the whole cluster, for `status` and `top`. What cannot be learnt is noted, and the rest goes on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::future::join_all;
use serde::Serialize;
use taffrail_metadata::{BrokerId, default_min_isr};

use crate::client::{Client, Disk, Group, Offsets, Place, Topic, leaders};
use crate::failure::is_passing;
use crate::units::{count, size, some_of};

/// A broker refuses writes a little before its disk is full.
const LOW_DISK_BYTES: u64 = 64 << 20;
const HIGH_DISK_PERCENT: u64 = 90;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Up,
    /// The cluster has fenced it.
    Down,
    /// The cluster counts on it, but it does not answer us.
    Unreachable,
}

#[derive(Serialize)]
pub struct BrokerRow {
    pub id: BrokerId,
    pub address: String,
    pub rack: Option<String>,
    pub state: State,
    pub leaders: usize,
    pub replicas: usize,
    pub data_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub disk_free_bytes: Option<u64>,
}

/// Each partition is in the worst list that applies.
#[derive(Default, Serialize)]
pub struct Partitions {
    pub total: usize,
    pub offline: Vec<String>,
    pub under_min_isr: Vec<String>,
    pub under_replicated: Vec<String>,
    pub moving: usize,
}

pub struct Survey {
    pub cluster_id: String,
    pub brokers: Vec<BrokerRow>,
    pub topics: Vec<Topic>,
    pub partitions: Partitions,
    /// Only those that answer.
    pub leaders: BTreeMap<Place, BrokerId>,
    pub ends: Offsets,
    /// Of each partition's leader.
    pub sizes: BTreeMap<Place, u64>,
    pub groups: Vec<Group>,
    /// Faults, each with what to do.
    pub problems: Vec<String>,
    /// What is worth knowing, or could not be learnt.
    pub notes: Vec<String>,
}

impl BrokerRow {
    pub fn disk_percent(&self) -> Option<u64> {
        let (total, free) = (self.disk_bytes.filter(|total| *total > 0)?, self.disk_free_bytes?);
        Some((100.0 * total.saturating_sub(free) as f64 / total as f64).round() as u64)
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Down => "down",
            Self::Unreachable => "unreachable",
        }
    }
}

impl Survey {
    pub async fn take(client: &Client) -> Result<Self> {
        let ((cluster_id, brokers), topics) = (client.brokers().await?, client.topics().await?);
        let disks =
            brokers.iter().map(async |broker| if broker.is_fenced { None } else { Some(client.disk(broker.id).await) });
        let disks = join_all(disks).await;
        let mut survey = Self {
            cluster_id,
            brokers: Vec::new(),
            leaders: leaders(&topics),
            topics,
            partitions: Partitions::default(),
            ends: Offsets::new(),
            sizes: BTreeMap::new(),
            groups: Vec::new(),
            problems: Vec::new(),
            notes: Vec::new(),
        };
        for (broker, disk) in brokers.into_iter().zip(disks) {
            survey.add_broker(broker, disk);
        }
        survey.judge_partitions(client).await?;
        let up: Vec<_> = survey.brokers.iter().filter(|row| row.state == State::Up).map(|row| row.id).collect();
        survey.leaders.retain(|_, leader| up.contains(leader));
        // Groups first, so that no committed offset lies beyond the end that it is compared with.
        let (groups, ends) = (client.groups(&up).await, client.ends(&survey.leaders).await);
        survey.notes.extend(groups.error.map(|error| format!("Some groups are left out: {error:#}")));
        survey.notes.extend(ends.error.map(|error| format!("Some lag is left out: {error:#}")));
        (survey.groups, survey.ends) = (groups.found, ends.found);
        survey.ask_operator(client).await;
        survey.notes.dedup();
        Ok(survey)
    }

    pub fn headline(&self) -> String {
        let up = self.brokers.iter().filter(|row| row.state == State::Up).count();
        format!(
            "Cluster {} is {}: {up} of {} up, {}, {}.",
            self.cluster_id,
            if self.problems.is_empty() { "healthy" } else { "UNWELL" },
            count(self.brokers.len(), "broker"),
            count(self.topics.len(), "topic"),
            count(self.partitions.total, "partition"),
        )
    }

    fn add_broker(&mut self, broker: crate::client::Broker, disk: Option<Result<Disk>>) {
        let id = broker.id;
        let (state, disk) = match disk {
            Some(Ok(disk)) => (State::Up, Some(disk)),
            Some(Err(error)) if is_passing(&error) => {
                self.problems.push(format!("Broker {id} does not answer: {error:#}"));
                (State::Unreachable, None)
            }
            Some(Err(error)) => {
                self.notes.push(format!("Disks are left out: {error:#}"));
                (State::Up, None)
            }
            None => (State::Down, None),
        };
        let partitions = || self.topics.iter().flat_map(|topic| &topic.partitions);
        let row = BrokerRow {
            id,
            address: broker.endpoint.to_string(),
            rack: broker.rack,
            state,
            leaders: partitions().filter(|partition| partition.leader == Some(id)).count(),
            replicas: partitions().filter(|partition| partition.replicas.contains(&id)).count(),
            data_bytes: disk.as_ref().map(|disk| disk.replica_bytes.values().sum()),
            disk_bytes: disk.as_ref().map(|disk| disk.total_bytes),
            disk_free_bytes: disk.as_ref().map(|disk| disk.free_bytes),
        };
        if state == State::Down {
            // One that was drained and stopped stays registered, and is no fault.
            let list = if row.replicas > 0 || self.topics.is_empty() { &mut self.problems } else { &mut self.notes };
            list.push(format!(
                "Broker {id} is down, with {}. Start it, or read its log.",
                count(row.replicas, "replica")
            ));
        }
        if let (Some(percent), Some(free_bytes)) = (row.disk_percent(), row.disk_free_bytes)
            && (free_bytes < LOW_DISK_BYTES || percent >= HIGH_DISK_PERCENT)
        {
            let list = if free_bytes < LOW_DISK_BYTES { &mut self.problems } else { &mut self.notes };
            list.push(format!("Broker {id} has {} of disk left. Grow it, or shorten a retention.", size(free_bytes)));
        }
        let replicas = disk.into_iter().flat_map(|disk| disk.replica_bytes);
        self.sizes.extend(replicas.filter(|(place, _)| self.leaders.get(place) == Some(&id)));
        self.brokers.push(row);
    }

    async fn judge_partitions(&mut self, client: &Client) -> Result<()> {
        let moves = client.moves().await.unwrap_or_default();
        let short = self.topics.iter().flat_map(Topic::places).filter_map(|(place, partition)| {
            // A replica that a move is adding is not yet expected to be in sync.
            let factor = partition.replicas.len().saturating_sub(moves.get(&place).map_or(0, Vec::len));
            (partition.isr.len() < factor || partition.leader.is_none()).then_some((place, partition, factor))
        });
        let short: Vec<_> = short.collect();
        let names: BTreeSet<_> = short.iter().map(|(place, ..)| place.topic.as_str()).collect();
        let min_isr = client.min_isr(&Vec::from_iter(names)).await?;
        let found = &mut self.partitions;
        (found.total, found.moving) = (self.topics.iter().map(|topic| topic.partitions.len()).sum(), moves.len());
        for (place, partition, factor) in short {
            let needed = min_isr.get(&place.topic).copied().unwrap_or(default_min_isr(factor)).min(factor);
            let list = match partition.leader {
                None => &mut found.offline,
                Some(_) if partition.isr.len() < needed => &mut found.under_min_isr,
                Some(_) => &mut found.under_replicated,
            };
            list.push(place.to_string());
        }
        for (names, fault, advice) in [
            (&mut found.offline, "with no leader", "Start their brokers, or see `taffrail elect --unclean --dry-run`."),
            (&mut found.under_min_isr, "below min ISR", "They refuse acks=all until a replica is back in sync."),
            (&mut found.under_replicated, "short of a replica", "They still serve; a running replica catches up."),
        ] {
            // The users' own topics first.
            names.sort_by_key(|name| name.starts_with("__"));
            if !names.is_empty() {
                self.problems.push(format!(
                    "{} {fault}: {}. {advice}",
                    count(names.len(), "partition"),
                    some_of(names)
                ));
            }
        }
        if !moves.is_empty() {
            self.notes.push(format!("{} moving to other brokers.", count(moves.len(), "partition")));
        }
        Ok(())
    }

    async fn ask_operator(&mut self, client: &Client) {
        let Some(cluster) = client.cluster() else { return };
        match cluster.read().await {
            Err(error) => self.notes.push(format!("{error:#}")),
            Ok(resource) if resource.is("Paused") => self.notes.push("The operator is paused for this cluster.".into()),
            Ok(resource) if resource.is("Progressing") => self.notes.push(resource.explain("Progressing")),
            Ok(resource) if !resource.is("Ready") => self.problems.push(resource.explain("Ready")),
            Ok(_) => {}
        }
    }
}

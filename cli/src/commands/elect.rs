//! `taffrail elect`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use serde::Serialize;
use serde_json::json;
use taffrail_metadata::{BrokerId, Image, LogEnd, PartitionId, Record, proposals};
use taffrail_protocol::messages::describe_topic_partitions::{Cursor, DescribeTopicPartitionsRequest, TopicRequest};
use taffrail_store::{DirStore, read_image};

use crate::client::{Client, Election, Group, Place, Topic};
use crate::failure::{check, fail, only};
use crate::ui::{Ui, escape};
use crate::units::{count, list, size, some_of};

#[derive(clap::Args)]
pub struct Elect {
    /// [default: all topics]
    topic: Option<String>,
    /// Only these, between commas
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',', requires = "topic")]
    partitions: Vec<i32>,
    /// Give partitions without a leader to the best replica that runs. This can lose acknowledged records
    #[arg(long)]
    unclean: bool,
    /// The brokers' --store, which tells the exact offsets. A KafkaCluster needs none
    #[arg(long, value_name = "DIR", requires = "unclean")]
    store: Option<PathBuf>,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
}

/// What an unclean election of one partition would give up.
#[derive(Serialize)]
struct Loss {
    #[serde(flatten)]
    place: Place,
    /// The brokers that were last in sync, and so hold every acknowledged record.
    holders: Vec<BrokerId>,
    /// The replicas that run, and the bytes that each holds.
    candidates: BTreeMap<BrokerId, Option<u64>>,
    /// These two are known only from the metadata.
    leader: Option<BrokerId>,
    lost_from_offset: Option<i64>,
    /// It may have missed a leader, which gave the offsets at its end to other records.
    may_have_diverged: bool,
    /// The furthest that any group has read, which the log is known to have reached.
    highest_committed_offset: Option<i64>,
}

/// Gives each partition to its first replica, if that is in sync. Returns those whose leader changed.
pub async fn restore_preferred(client: &Client, topics: &[Topic]) -> Result<Vec<Place>> {
    match displaced(topics).as_slice() {
        [] => Ok(Vec::new()),
        places => client.elect(Election::Preferred, places).await,
    }
}

fn displaced(topics: &[Topic]) -> Vec<Place> {
    let displaced = topics.iter().flat_map(Topic::places).filter(|(_, partition)| {
        partition
            .replicas
            .first()
            .is_some_and(|first| partition.leader != Some(*first) && partition.isr.contains(first))
    });
    displaced.map(|(place, _)| place).collect()
}

impl Elect {
    pub async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        let topics = match &self.topic {
            None => client.topics().await?,
            Some(name) => {
                let mut topic = client.topic(name).await?;
                topic.select(&self.partitions)?;
                topic.partitions.retain(|one| self.partitions.is_empty() || self.partitions.contains(&one.index));
                vec![topic]
            }
        };
        if self.unclean {
            return self.force(client, ui, &topics).await;
        }
        let places = if self.dry_run { displaced(&topics) } else { restore_preferred(client, &topics).await? };
        let (verb, partitions) = (if self.dry_run { "Would give" } else { "Gave" }, count(places.len(), "partition"));
        let value = json!({"dry_run": self.dry_run, "partitions": places});
        ui.tell(&value, format!("{verb} {partitions} to the preferred leader. {}", some_of(&places)).trim_end())
    }

    async fn force(&self, client: &Client, ui: &Ui, topics: &[Topic]) -> Result<()> {
        let losses = self.assess(client, topics).await?;
        let value = json!({"dry_run": self.dry_run, "partitions": losses});
        if losses.is_empty() {
            return ui.tell(&value, "No partition lacks a leader.");
        }
        let plan = losses.iter().map(|loss| escape(&loss.words())).collect::<Vec<_>>().join("\n");
        if self.dry_run {
            return ui.show(&value, plan);
        }
        let places: Vec<_> =
            losses.iter().filter(|loss| !loss.candidates.is_empty()).map(|l| l.place.clone()).collect();
        if places.is_empty() {
            fail!(
                Unavailable,
                "no replica of {} is running",
                some_of(&losses.iter().map(|l| &l.place).collect::<Vec<_>>())
            );
        }
        ui.confirm_plan(plan, format_args!("Give up those records of {} for good?", count(places.len(), "partition")))?;
        let choice = |loss: &Loss| (loss.place.clone(), loss.candidates.clone(), loss.leader, loss.lost_from_offset);
        if !self.assess(client, topics).await?.iter().map(choice).eq(losses.iter().map(choice)) {
            fail!(Failed, "nothing was elected, because the replicas have changed meanwhile: ask again");
        }
        let elected = client.elect(Election::Unclean, &places).await?;
        ui.tell(&value, format_args!("Forced a leader on {}.", count(elected.len(), "partition")))
    }

    async fn assess(&self, client: &Client, topics: &[Topic]) -> Result<Vec<Loss>> {
        let (running, sizes) = (client.running_brokers().await?, client.replica_sizes().await?);
        let (image, groups) = (self.image(client).await?, client.groups(&running).await.found);
        let mut losses = Vec::new();
        for topic in topics {
            for (place, partition) in topic.places().filter(|(_, partition)| partition.leader.is_none()) {
                let held = |id: &BrokerId| (*id, sizes.get(&place).and_then(|replicas| replicas.get(id)).copied());
                let id = PartitionId { topic: topic.id, index: place.partition };
                let (leader, end) = image.as_ref().and_then(|image| winner(image, id)).unzip();
                // Losing the leader began an epoch too.
                let last_led_epoch = image.as_ref().and_then(|image| Some(image.partition(id)?.leader_epoch - 1));
                losses.push(Loss {
                    holders: holders(client, &place).await?,
                    candidates: partition.replicas.iter().filter(|id| running.contains(id)).map(held).collect(),
                    leader,
                    lost_from_offset: end.flatten().map(|end| end.offset),
                    may_have_diverged: end
                        .flatten()
                        .is_some_and(|end| end.offset > 0 && Some(end.epoch) < last_led_epoch),
                    highest_committed_offset: groups
                        .iter()
                        .filter_map(|g: &Group| g.offsets.get(&place))
                        .max()
                        .copied(),
                    place,
                });
            }
        }
        Ok(losses)
    }

    async fn image(&self, client: &Client) -> Result<Option<Image>> {
        let image = match (&self.store, client.cluster()) {
            (Some(path), _) if !path.join("head").is_dir() => fail!(BadInput, "{path:?} is not a store"),
            (Some(path), _) => read_image(&DirStore::open(path)?).await.context("cannot read the store")?,
            // Who may not read the metadata still gets the sizes.
            (None, Some(cluster)) => read_image(&cluster.store()).await.unwrap_or_default(),
            (None, None) => None,
        };
        match image {
            Some(image) if image.cluster_id_text() != client.brokers().await?.0 => {
                bail!("the store is another cluster's")
            }
            image => Ok(image),
        }
    }
}

/// Whom the election would choose, and where that log ends, unless it is too damaged to say.
fn winner(image: &Image, id: PartitionId) -> Option<(BrokerId, Option<LogEnd>)> {
    let Record::Elect { leader, .. } = *proposals::elect_unclean(image, id).ok()?.first()? else { return None };
    Some((leader, image.partition(id)?.log_ends.iter().find(|end| end.broker == leader).copied()))
}

async fn holders(client: &Client, place: &Place) -> Result<Vec<BrokerId>> {
    let request = DescribeTopicPartitionsRequest {
        topics: vec![TopicRequest { name: place.topic.clone() }],
        response_partition_limit: 1,
        cursor: Some(Cursor { topic_name: place.topic.clone(), partition_index: place.partition }),
    };
    let found = client.admin(&request, |answer| {
        let topic = only(answer.topics)?;
        check(topic.error_code, None).and_then(|()| only(topic.partitions))
    });
    let found = found.await?;
    Ok([found.eligible_leader_replicas, found.last_known_elr].into_iter().flatten().flatten().collect())
}

impl Loss {
    fn words(&self) -> String {
        let candidate = |(id, bytes): (&BrokerId, &Option<u64>)| match bytes {
            Some(bytes) => format!("broker {id}, which holds {}", size(*bytes)),
            None => format!("broker {id}"),
        };
        let lost = match (self.leader, self.lost_from_offset) {
            _ if self.candidates.is_empty() => "no replica is running, so nothing can be elected.".to_owned(),
            (Some(id), Some(offset)) if self.may_have_diverged => format!(
                "broker {id} would lead. Every record from offset {offset} on would be lost, and so would any below \
                 that a later leader wrote in place of this log's last ones."
            ),
            (Some(id), Some(offset)) => {
                format!("broker {id} would lead. Every record from offset {offset} on would be lost.")
            }
            (Some(id), None) => format!("broker {id} would lead. Its log is damaged: all from there on would be lost."),
            (None, _) => {
                let candidates = self.candidates.iter().map(candidate).collect::<Vec<_>>().join(", or ");
                format!("it would go to {candidates}. Every record that this log lacks would be lost.")
            }
        };
        let read = self.highest_committed_offset.map(|committed| match self.lost_from_offset {
            Some(offset) if committed > offset => {
                format!(" That is at least {}: a group has read up to offset {committed}.", committed - offset)
            }
            _ => format!(" A group has read up to offset {committed}."),
        });
        let away: Vec<_> = self.holders.iter().filter(|id| !self.candidates.contains_key(id)).collect();
        let remedy = (!away.is_empty()).then(|| format!(" Nothing is lost if broker {} returns instead.", list(away)));
        format!("{}: {lost}{}{}", self.place, read.unwrap_or_default(), remedy.unwrap_or_default())
    }
}

//! `taffrail topic`

use std::slice;

use anyhow::{Context as _, Result};
use serde_json::json;
use taffrail_metadata::uuid_text;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use taffrail_protocol::messages::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use taffrail_protocol::messages::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use taffrail_protocol::messages::delete_topics::DeleteTopicsRequest;

use super::moving::{self, Model};
use crate::client::{Client, Isolation, Topic, leaders};
use crate::failure::{check, check_leader, fail, only};
use crate::ui::{Table, Ui, escape, or_dash};
use crate::units::{Position, count, list, parse_pair, parse_position, size};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List topics with their sizes
    List {
        /// Also the brokers' own topics
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions and its own configs
    Describe { topic: String },
    /// Create a topic
    Create(Create),
    /// Add partitions, or change the number of replicas
    Resize {
        topic: String,
        #[command(flatten)]
        shape: Shape,
    },
    /// Delete the oldest records
    Trim(Trim),
    /// Delete topics and their records
    Delete {
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Shape {
    /// How many partitions it has in all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many replicas each partition has
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
}

#[derive(clap::Args)]
pub struct Create {
    topic: String,
    #[command(flatten)]
    shape: Shape,
    /// A config of the topic. May be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_pair)]
    configs: Vec<(String, String)>,
    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_absent: bool,
}

#[derive(clap::Args)]
pub struct Trim {
    topic: String,
    /// Where the partitions are to start: an offset, a time, an age such as 7d, or end
    #[arg(long, value_name = "POSITION", value_parser = parse_position)]
    before: Position,
    /// Only these, between commas
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Only show what would be deleted
    #[arg(long)]
    dry_run: bool,
}

impl Command {
    pub async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        match self {
            Self::List { internal } => list_topics(client, ui, internal).await,
            Self::Describe { topic } => describe(client, ui, &topic).await,
            Self::Create(create) => create.run(client, ui).await,
            Self::Resize { topic, shape } => resize(client, ui, &topic, shape).await,
            Self::Trim(trim) => trim.run(client, ui).await,
            Self::Delete { topics } => delete(client, ui, topics).await,
        }
    }
}

async fn list_topics(client: &Client, ui: &Ui, with_internal: bool) -> Result<()> {
    let (topics, sizes) = (client.topics().await?, client.replica_sizes().await?);
    let (mut table, mut rows) = (Table::new(&["TOPIC", ">PARTITIONS", ">REPLICAS", ">SIZE"]), Vec::new());
    for topic in topics.iter().filter(|topic| with_internal || !topic.is_internal) {
        let largest = topic.places().map(|(place, _)| sizes.get(&place)?.values().max().copied());
        let (bytes, partitions, factor) =
            (largest.sum::<Option<u64>>(), topic.partitions.len(), topic.replication_factor());
        table.row(&[&topic.name, &partitions, &factor, &or_dash(bytes.map(size))]);
        rows.push(
            json!({"topic": topic.name, "partitions": partitions, "replication_factor": factor, "size_bytes": bytes}),
        );
    }
    ui.show(&rows, table)
}

async fn describe(client: &Client, ui: &Ui, name: &str) -> Result<()> {
    let topic = client.topic(name).await?;
    let leaders = leaders(slice::from_ref(&topic));
    let (starts, ends, sizes) = tokio::join!(client.starts(&leaders), client.ends(&leaders), client.replica_sizes());
    let (sizes, configs) = (sizes?, client.configs(&crate::client::Subject::Topic(name.to_owned())).await.ok());
    let own = configs.map(|all| all.into_iter().filter(|one| one.source == "topic").map(|one| (one.name, one.value)));
    let own: Option<std::collections::BTreeMap<_, _>> = own.map(Iterator::collect);
    let mut table = Table::new(&[">PARTITION", ">LEADER", "REPLICAS", "IN SYNC", ">START", ">END", ">SIZE"]);
    let mut rows = Vec::new();
    for (place, partition) in topic.places() {
        let (start, end) = (starts.found.get(&place), ends.found.get(&place));
        let bytes = sizes.get(&place).and_then(|replicas| replicas.values().max().copied());
        let (leader, replicas, isr) = (or_dash(partition.leader), list(&partition.replicas), list(&partition.isr));
        table.row(&[
            &partition.index,
            &leader,
            &replicas,
            &isr,
            &or_dash(start),
            &or_dash(end),
            &or_dash(bytes.map(size)),
        ]);
        let mut row = json!(partition);
        (row["start_offset"], row["end_offset"], row["size_bytes"]) = (json!(start), json!(end), json!(bytes));
        rows.push(row);
    }
    let mut lines = vec![format!("Topic {name} has the id {}.", uuid_text(topic.id))];
    lines.extend(own.iter().flatten().map(|(name, value)| escape(&format!("{name}={}", or_dash(value.as_ref())))));
    let value = json!({"topic": name, "id": uuid_text(topic.id), "configs": own, "partitions": rows});
    ui.show(&value, format_args!("{}\n\n{table}", lines.join("\n")))
}

fn shape_of(name: &str, partitions: usize, factor: usize) -> (serde_json::Value, String) {
    let words = format!("{} with {}", count(partitions, "partition"), count(factor, "replica"));
    (json!({"topic": name, "partitions": partitions, "replication_factor": factor}), words)
}

impl Create {
    async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        let configs = self.configs.into_iter().map(|(name, value)| CreatableTopicConfig { name, value: Some(value) });
        let topic = CreatableTopic {
            name: self.topic.clone(),
            num_partitions: self.shape.partitions.unwrap_or(-1),
            replication_factor: self.shape.replication_factor.unwrap_or(-1),
            assignments: Vec::new(),
            configs: configs.collect(),
        };
        let (name, timeout_ms) = (&self.topic, client.request_timeout_ms());
        let request = CreateTopicsRequest { topics: vec![topic], timeout_ms, validate_only: false };
        let created = client.admin(&request, |answer| match only(answer.topics)? {
            found if found.error_code == ErrorCode::TOPIC_ALREADY_EXISTS && self.if_absent => Ok(false),
            found => check(found.error_code, found.error_message.as_deref()).map(|()| true),
        });
        let is_new = created.await.with_context(|| format!("cannot create the topic {name}"))?;
        let topic = client.topic(name).await?;
        let (mut value, words) = shape_of(name, topic.partitions.len(), topic.replication_factor());
        value["created"] = is_new.into();
        ui.tell(&value, format_args!("{} {name}: {words}.", if is_new { "Created" } else { "Kept" }))
    }
}

async fn resize(client: &Client, ui: &Ui, name: &str, shape: Shape) -> Result<()> {
    if shape.partitions.is_none() && shape.replication_factor.is_none() {
        fail!(BadInput, "give --partitions or --replication-factor");
    }
    let topic = client.topic(name).await?;
    let (had, had_factor) = (topic.partitions.len(), topic.replication_factor());
    let partitions = shape.partitions.map_or(had, |wanted| wanted as usize);
    let factor = shape.replication_factor.map_or(had_factor, |wanted| wanted as usize);
    if partitions < had {
        fail!(Failed, "the topic {name} has {had} partitions, and cannot lose any");
    }
    let refit = async || match shape.replication_factor {
        Some(_) => Model::read(client, &[]).await?.refit(name, factor),
        None => Ok(Vec::new()),
    };
    refit().await?;
    if factor < had_factor {
        ui.confirm(format_args!("Keep only {} of each partition of {name}?", count(factor, "replica")))?;
    }
    if partitions > had {
        ui.confirm(format_args!(
            "Keys will map to other partitions, and this cannot be undone. Grow {name} to {partitions}?"
        ))?;
        let topics = vec![CreatePartitionsTopic { name: name.to_owned(), count: partitions as i32, assignments: None }];
        let request = CreatePartitionsRequest { topics, timeout_ms: client.request_timeout_ms(), validate_only: false };
        let grown = client.admin(&request, |answer| {
            only(answer.results).and_then(|outcome| check(outcome.error_code, outcome.error_message.as_deref()))
        });
        grown.await.with_context(|| format!("cannot add partitions to {name}"))?;
    }
    moving::carry_out(client, &refit().await?).await?;
    let (value, words) = shape_of(name, partitions, factor);
    ui.tell(&value, format_args!("The topic {name} has {words}."))
}

impl Trim {
    async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        let (name, places) = (&self.topic, client.topic(&self.topic).await?.select(&self.partitions)?);
        let starts = client.locate(&places, Position::Start, Isolation::Uncommitted).await?;
        let targets = client.locate(&places, self.before, Isolation::Uncommitted).await?;
        let (mut table, mut rows) = (Table::new(&[">PARTITION", ">START", ">NEW START", ">DELETED"]), Vec::new());
        let deleted = |place| (targets[place] - starts[place]).max(0);
        for place in &places {
            table.row(&[&place.partition, &starts[place], &targets[place], &deleted(place)]);
            rows.push(json!({"partition": place.partition, "from": starts[place], "to": targets[place]}));
        }
        let value = json!({"topic": name, "dry_run": self.dry_run, "partitions": rows});
        if self.dry_run {
            return ui.show(&value, table);
        }
        let total = count(places.iter().map(deleted).sum::<i64>(), "record");
        ui.confirm_plan(table, format_args!("Delete {total} of {name}?"))?;
        for (place, &offset) in targets.iter().filter(|(place, _)| deleted(place) > 0) {
            let partitions = vec![DeleteRecordsPartition { partition_index: place.partition, offset }];
            let topics = vec![DeleteRecordsTopic { name: name.clone(), partitions }];
            let request = DeleteRecordsRequest { topics, timeout_ms: client.request_timeout_ms() };
            let attempt = async || {
                let answer = client.ask(Some(client.topic(name).await?.leader(place.partition)?), &request).await?;
                check_leader(only(only(answer.topics)?.partitions)?.error_code, None)
            };
            client.retry(attempt).await.with_context(|| format!("cannot trim {place}"))?;
        }
        ui.tell(&value, format_args!("Deleted {total} of {name}."))
    }
}

async fn delete(client: &Client, ui: &Ui, mut names: Vec<String>) -> Result<()> {
    names.sort();
    names.dedup();
    let mut topics: Vec<Topic> = Vec::new();
    for name in &names {
        topics.push(client.topic(name).await?);
    }
    let leaders = leaders(&topics);
    let (starts, ends) = tokio::join!(client.starts(&leaders), client.ends(&leaders));
    let held = topics
        .iter()
        .flat_map(Topic::places)
        .map(|(place, _)| Some(ends.found.get(&place)? - starts.found.get(&place)?));
    let records = held.sum::<Option<i64>>().map_or("all records".to_owned(), |records| count(records, "record"));
    ui.confirm(format_args!("Delete {}, with {records}?", names.join(", ")))?;
    for name in &names {
        let (topic_names, timeout_ms) = (vec![name.clone()], client.request_timeout_ms());
        let request = DeleteTopicsRequest { topic_names, timeout_ms, ..Default::default() };
        let deleted = client.admin(&request, |answer| match only(answer.responses)? {
            // An attempt whose answer was lost has done it.
            outcome if outcome.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => Ok(()),
            outcome => check(outcome.error_code, outcome.error_message.as_deref()),
        });
        deleted.await.with_context(|| format!("cannot delete the topic {name}"))?;
    }
    ui.tell(&json!({"deleted": names}), format_args!("Deleted {}.", names.join(", ")))
}

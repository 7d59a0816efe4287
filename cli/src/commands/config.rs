//! `taffrail config`

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use taffrail_metadata::BrokerId;

use crate::client::{Client, Subject};
use crate::failure::fail;
use crate::ui::{Table, Ui, or_dash};
use crate::units::parse_pair;

/// A change of a config whose name holds one of these can delete records or offsets, or stop protecting them.
const DESTRUCTIVE: [&str; 5] = ["retention.", "cleanup.policy", "unclean.leader", "durability", "min.insync.replicas"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the configs that are not at their default, or those named
    Get {
        #[command(flatten)]
        of: Of,
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Also the defaults
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
    /// Change configs
    Set {
        #[command(flatten)]
        of: Of,
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = parse_pair)]
        configs: Vec<(String, String)>,
    },
    /// Let configs fall back to what they inherit
    Unset {
        #[command(flatten)]
        of: Of,
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Of {
    /// Of this topic
    #[arg(short, long)]
    topic: Option<String>,
    /// Of this broker
    #[arg(long, value_name = "ID")]
    broker: Option<BrokerId>,
    /// Of the whole cluster
    #[arg(long)]
    all_brokers: bool,
}

impl Of {
    async fn subject(self, client: &Client) -> Result<Subject> {
        if let Some(id) = self.broker
            && client.brokers().await?.1.iter().all(|broker| broker.id != id)
        {
            fail!(NotFound, "there is no broker {id}");
        }
        Ok(self.topic.map(Subject::Topic).or(self.broker.map(Subject::Broker)).unwrap_or(Subject::AllBrokers))
    }
}

impl Command {
    pub async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        let (of, edits): (_, Vec<_>) = match self {
            Self::Get { of, names, all } => return get(client, ui, of.subject(client).await?, &names, all).await,
            Self::Set { of, configs } => (of, configs.into_iter().map(|(name, value)| (name, Some(value))).collect()),
            Self::Unset { of, names } => (of, names.into_iter().map(|name| (name, None)).collect()),
        };
        let subject = of.subject(client).await?;
        let words = |(name, value): &(String, Option<String>)| match value {
            Some(value) => format!("{name}={value}"),
            None => format!("{name} unset"),
        };
        let changes = edits.iter().map(words).collect::<Vec<_>>().join(", ");
        if edits.iter().any(|(name, _)| DESTRUCTIVE.iter().any(|part| name.contains(part))) {
            client.alter(&subject, &edits, true).await?;
            ui.confirm(format_args!("This can cost data. Change {subject} to {changes}?"))?;
        }
        client.alter(&subject, &edits, false).await?;
        let value = json!({"changed": edits.into_iter().collect::<BTreeMap<_, _>>()});
        ui.tell(&value, format_args!("Changed {subject}: {changes}."))
    }
}

async fn get(client: &Client, ui: &Ui, subject: Subject, names: &[String], with_defaults: bool) -> Result<()> {
    let mut configs = match subject {
        // For all brokers, the API lists only what was set through it. One broker also knows what it inherits.
        Subject::AllBrokers => {
            let mut set = client.configs(&subject).await?;
            if let Some(&id) = client.running_brokers().await?.first() {
                let mut inherited = client.configs(&Subject::Broker(id)).await?;
                inherited
                    .retain(|one| !one.read_only && one.source != "broker" && set.iter().all(|s| s.name != one.name));
                set.extend(inherited);
                set.sort_by(|one, other| one.name.cmp(&other.name));
            }
            set
        }
        _ => client.configs(&subject).await?,
    };
    if let Some(unknown) = names.iter().find(|name| configs.iter().all(|config| config.name != **name)) {
        fail!(NotFound, "there is no config {unknown:?} for {subject}");
    }
    configs.retain(
        |one| if names.is_empty() { with_defaults || one.source != "default" } else { names.contains(&one.name) },
    );
    let mut table = Table::new(&["NAME", "VALUE", "SOURCE"]);
    configs.iter().for_each(|config| table.row(&[&config.name, &or_dash(config.value.as_ref()), &config.source]));
    ui.show(&configs, table)
}

//! `taffrail quota`

use anyhow::{Context as _, Result};
use serde::Serialize;
use taffrail_protocol::messages::alter_client_quotas::{AlterClientQuotasRequest, EntryData, OpData};
use taffrail_protocol::messages::describe_client_quotas::{DescribeClientQuotasRequest, EntityData};

use crate::client::Client;
use crate::failure::{check, fail, only};
use crate::ui::{Table, Ui, or_dash};
use crate::units::{parse_size, size};

const USER: &str = "user";
const CLIENT: &str = "client-id";
const PRODUCE: &str = "producer_byte_rate";
const CONSUME: &str = "consumer_byte_rate";
/// Stands for each user or client id that has no quota of its own.
const DEFAULT: &str = "*";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the quotas
    List,
    /// Set a quota, in bytes a second on each broker
    #[command(group = clap::ArgGroup::new("rate").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        whom: Whom,
        /// For writing, such as 10MiB
        #[arg(long, value_name = "SIZE", group = "rate", value_parser = parse_size)]
        produce_rate: Option<u64>,
        /// For reading
        #[arg(long, value_name = "SIZE", group = "rate", value_parser = parse_size)]
        consume_rate: Option<u64>,
    },
    /// Remove both rates of a quota
    Unset(Whom),
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Whom {
    /// A user, or * for each that has no quota of its own
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// A client id, or * likewise
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
}

#[derive(Serialize)]
struct Quota {
    user: Option<String>,
    client_id: Option<String>,
    produce_rate: Option<u64>,
    consume_rate: Option<u64>,
}

impl Whom {
    fn has(&self, quota: &Quota) -> bool {
        (&self.user, &self.client_id) == (&quota.user, &quota.client_id)
    }

    async fn alter(&self, client: &Client, ops: Vec<OpData>) -> Result<()> {
        let entity = [(USER, &self.user), (CLIENT, &self.client_id)].into_iter().filter_map(|(kind, name)| {
            let entity_name = Some(name.clone()?).filter(|name| name != DEFAULT);
            Some(EntityData { entity_type: kind.to_owned(), entity_name })
        });
        let entries = vec![EntryData { entity: entity.collect(), ops }];
        let request = AlterClientQuotasRequest { entries, validate_only: false };
        let altered = client.admin(&request, |answer| {
            only(answer.entries).and_then(|outcome| check(outcome.error_code, outcome.error_message.as_deref()))
        });
        altered.await.context("cannot change the quota")
    }
}

impl Command {
    pub async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        let quotas = match self {
            Self::List => quotas(client).await?,
            Self::Set { whom, produce_rate, consume_rate } => {
                let rates = [(PRODUCE, produce_rate), (CONSUME, consume_rate)].into_iter();
                let ops = rates
                    .filter_map(|(key, rate)| Some(OpData { key: key.into(), value: rate? as f64, remove: false }));
                whom.alter(client, ops.collect()).await?;
                quotas(client).await?.into_iter().filter(|quota| whom.has(quota)).collect()
            }
            Self::Unset(whom) => {
                let Some(removed) = quotas(client).await?.into_iter().find(|quota| whom.has(quota)) else {
                    fail!(NotFound, "there is no such quota");
                };
                let ops = [PRODUCE, CONSUME].map(|key| OpData { key: key.into(), value: 0.0, remove: true });
                whom.alter(client, ops.into()).await?;
                return ui.tell(&[removed], "Removed the quota.");
            }
        };
        let mut table = Table::new(&["USER", "CLIENT ID", ">PRODUCE/S", ">CONSUME/S"]);
        for quota in &quotas {
            let [produce, consume] = [quota.produce_rate, quota.consume_rate].map(|rate| or_dash(rate.map(size)));
            table.row(&[&or_dash(quota.user.as_ref()), &or_dash(quota.client_id.as_ref()), &produce, &consume]);
        }
        ui.show(&quotas, table)
    }
}

async fn quotas(client: &Client) -> Result<Vec<Quota>> {
    let request = DescribeClientQuotasRequest::default();
    let found = client.admin(&request, |all| check(all.error_code, all.error_message.as_deref()).map(|()| all.entries));
    let quotas = found.await.context("cannot list the quotas")?.into_iter().flatten().map(|entry| {
        let name = |kind: &str| {
            let found = entry.entity.iter().find(|part| part.entity_type == kind)?;
            Some(found.entity_name.as_deref().unwrap_or(DEFAULT).to_owned())
        };
        let rate = |key: &str| entry.values.iter().find(|rate| rate.key == key).map(|rate| rate.value as u64);
        Quota { user: name(USER), client_id: name(CLIENT), produce_rate: rate(PRODUCE), consume_rate: rate(CONSUME) }
    });
    Ok(quotas.collect())
}

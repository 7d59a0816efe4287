//! `taffrail rebalance`

use anyhow::{Result, bail};
use serde_json::json;
use taffrail_metadata::BrokerId;

use super::elect::restore_preferred;
use super::moving::{self, Model, Move};
use crate::client::Client;
use crate::ui::{Table, Ui};
use crate::units::{count, list, size};

#[derive(clap::Args)]
pub struct Rebalance {
    /// Move every replica off these brokers, between commas
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    drain: Vec<BrokerId>,
    /// Only show the moves
    #[arg(long)]
    dry_run: bool,
    /// Take back the moves that are under way
    #[arg(long, conflicts_with_all = ["drain", "dry_run"])]
    cancel: bool,
}

impl Rebalance {
    pub async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        if self.cancel {
            return cancel(client, ui).await;
        }
        if let Some(cluster) = client.cluster().filter(|cluster| cluster.resource.is("Progressing")) {
            bail!("the operator is at work, and rebalances by itself: {}", cluster.resource.explain("Progressing"));
        }
        let (moves, sizes) = (Model::read(client, &self.drain).await?.rebalance()?, client.replica_sizes().await?);
        let copied_bytes = |Move { place, from, to }: &Move| {
            let largest = sizes.get(place).and_then(|replicas| replicas.values().max()).copied().unwrap_or(0);
            largest * to.iter().filter(|id| !from.contains(id)).count() as u64
        };
        let total_bytes: u64 = moves.iter().map(copied_bytes).sum();
        let value = json!({"dry_run": self.dry_run, "moves": moves, "copied_bytes": total_bytes});
        if moves.is_empty() {
            if !self.dry_run {
                restore_preferred(client, &client.topics().await?).await?;
            }
            return ui.tell(&value, "The replicas are spread evenly.");
        }
        let mut table = Table::new(&["PARTITION", "FROM", "TO", ">COPIES"]);
        moves
            .iter()
            .for_each(|one| table.row(&[&one.place, &list(&one.from), &list(&one.to), &size(copied_bytes(one))]));
        let work = format!("{}, copying {}", count(moves.len(), "partition"), size(total_bytes));
        if self.dry_run {
            return ui.show(&value, format_args!("{table}\n\nThis would move {work}."));
        }
        ui.confirm(format_args!("Move {work}?"))?;
        moving::carry_out(client, &moves).await?;
        restore_preferred(client, &client.topics().await?).await?;
        ui.tell(&value, format_args!("Moved {work}."))
    }
}

async fn cancel(client: &Client, ui: &Ui) -> Result<()> {
    let places: Vec<_> = client.moves().await?.into_keys().collect();
    if !places.is_empty() {
        ui.confirm(format_args!("What has been copied will be dropped. Take back {}?", count(places.len(), "move")))?;
        client.reassign(places.iter().map(|place| (place.clone(), None)).collect()).await?;
    }
    ui.tell(&json!({"cancelled": places}), format_args!("Took back {}.", count(places.len(), "move")))
}

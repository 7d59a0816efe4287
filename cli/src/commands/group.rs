//! `taffrail group`

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result};
use serde_json::json;
use taffrail_metadata::BrokerId;
use taffrail_protocol::messages::delete_groups::DeleteGroupsRequest;

use super::lag;
use crate::client::{Client, Group, Isolation, Offsets, Place, leaders};
use crate::failure::{Exit, check, fail, only};
use crate::ui::{self, Table, Ui, escape, or_dash};
use crate::units::{Position, age, count, parse_position};

const DATED_GROUPS: usize = 100;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List groups, those that are furthest behind first
    List,
    /// Show a group's lag and owner for each partition
    Describe { group: String },
    /// Move a stopped group's offsets, back or forward
    Rewind(Rewind),
    /// Delete a stopped group and its offsets
    Delete { group: String },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Rewind {
    group: String,
    /// start, end, an offset, a time such as 2026-03-01T12:00:00Z, or an age such as 15m
    #[arg(long, value_name = "POSITION", group = "target", value_parser = parse_position)]
    to: Option<Position>,
    /// Go back this many records in each partition
    #[arg(long, value_name = "N", group = "target", value_parser = clap::value_parser!(i64).range(1..))]
    by: Option<i64>,
    /// Only this topic, which may be new to the group [default: wherever it has offsets]
    #[arg(short, long)]
    topic: Option<String>,
    /// Only these, between commas
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',', requires = "topic")]
    partitions: Vec<i32>,
    /// Only show the new offsets
    #[arg(long)]
    dry_run: bool,
}

impl Command {
    pub async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        match self {
            Self::List => list(client, ui).await,
            Self::Describe { group } => describe(client, ui, existing(client, &group).await?).await,
            Self::Rewind(rewind) => rewind.run(client, ui).await,
            Self::Delete { group } => delete(client, ui, existing(client, &group).await?).await,
        }
    }
}

async fn existing(client: &Client, name: &str) -> Result<Group> {
    client.group(name).await?.ok_or_else(|| Exit::NotFound.because(format_args!("there is no group {name:?}")))
}

/// A member would commit its own offsets over ours.
pub fn check_stopped(group: &Group) -> Result<()> {
    if !group.members.is_empty() {
        fail!(
            Failed,
            "the group {:?} has {}: stop its consumers first",
            group.name,
            count(group.members.len(), "member")
        );
    }
    Ok(())
}

/// The leaders and ends of these partitions, as far as they can be learnt.
async fn ends(client: &Client, places: &BTreeSet<&Place>) -> Result<(BTreeMap<Place, BrokerId>, Offsets)> {
    let mut leaders = leaders(&client.topics().await?);
    leaders.retain(|place, _| places.contains(place));
    let ends = client.ends(&leaders).await;
    if let Some(error) = ends.error {
        ui::warn(format_args!("some lag is left out: {error:#}"));
    }
    Ok((leaders, ends.found))
}

async fn list(client: &Client, ui: &Ui) -> Result<()> {
    let groups = client.retry(async || client.groups(&client.running_brokers().await?).await.whole()).await;
    let groups = groups.context("cannot list the groups")?;
    let (leaders, ends) = ends(client, &groups.iter().flat_map(|group| group.offsets.keys()).collect()).await?;
    let rows = lag::rank(client, &groups, &ends, &leaders, DATED_GROUPS).await;
    ui.show(&rows, lag::table(&rows))
}

async fn describe(client: &Client, ui: &Ui, group: Group) -> Result<()> {
    let owned = group.members.iter().flat_map(|member| member.partitions.iter().map(move |place| (place, member)));
    let owners: BTreeMap<_, _> = owned.collect();
    let places = group.offsets.keys().chain(owners.keys().copied()).collect();
    let (leaders, ends) = ends(client, &places).await?;
    let lags: BTreeMap<_, _> = lag::lags(&group, &ends).collect();
    let ages = client.ages(&lag::unread(&group, &ends), &leaders).await;
    let mut table = Table::new(&["TOPIC", ">PARTITION", ">COMMITTED", ">END", ">LAG", ">BEHIND BY", "CLIENT"]);
    let mut rows = Vec::new();
    for place in places {
        let (committed, end, lag, owner) =
            (group.offsets.get(place), ends.get(place), lags.get(place), owners.get(place));
        let seconds = if lag == Some(&0) { Some(0) } else { ages.get(place).copied() };
        let client = owner.map(|member| format!("{} at {}", member.client_id, member.host.trim_start_matches('/')));
        let cells = [or_dash(committed), or_dash(end), or_dash(lag), or_dash(seconds.map(age)), or_dash(client)];
        table.row(&[&place.topic, &place.partition, &cells[0], &cells[1], &cells[2], &cells[3], &cells[4]]);
        rows.push(json!({
            "topic": place.topic, "partition": place.partition, "committed_offset": committed, "end_offset": end,
            "lag": lag, "lag_seconds": seconds, "member": owner.map(|member| &member.id),
        }));
    }
    let (Group { name, state, protocol, members, .. }, total) = (&group, lags.values().sum::<i64>());
    let heading = format!("Group {name} is {state}, with {} and a lag of {total}.", count(members.len(), "member"));
    let value = json!({"group": name, "state": state, "protocol": protocol, "lag": total, "members": members, "partitions": rows});
    ui.show(&value, format_args!("{}\n\n{table}", escape(&heading)))
}

impl Rewind {
    async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        let name = &self.group;
        let (group, places) = match &self.topic {
            Some(topic) => (client.group(name).await?, client.topic(topic).await?.select(&self.partitions)?),
            None => {
                let group = existing(client, name).await?;
                let places = group.offsets.keys().cloned().collect();
                (Some(group), places)
            }
        };
        let none = Offsets::new();
        let committed = group.as_ref().map_or(&none, |group| &group.offsets);
        let mut targets = client.locate(&places, self.to.unwrap_or(Position::Start), Isolation::Uncommitted).await?;
        if let Some(by) = self.by {
            targets
                .retain(|place, start| committed.get(place).map(|offset| *start = (offset - by).max(*start)).is_some());
        }
        if targets.is_empty() {
            fail!(NotFound, "the group {name:?} has no offsets to move: give --topic and --to");
        }
        let (mut table, mut rows) = (Table::new(&["TOPIC", ">PARTITION", ">COMMITTED", ">NEW", ">CHANGE"]), Vec::new());
        let (mut repeated, mut skipped) = (0, 0);
        for (place, target) in &targets {
            let (from, change) = (committed.get(place), committed.get(place).map(|from| target - from));
            (repeated, skipped) = (repeated - change.unwrap_or(0).min(0), skipped + change.unwrap_or(0).max(0));
            table.row(&[
                &place.topic,
                &place.partition,
                &or_dash(from),
                target,
                &or_dash(change.map(|by| format!("{by:+}"))),
            ]);
            rows.push(json!({"topic": place.topic, "partition": place.partition, "from": from, "to": target}));
        }
        let value = json!({"group": name, "dry_run": self.dry_run, "partitions": rows});
        let effect = format!("will read {} again, and skip {skipped}", count(repeated, "record"));
        let stopped = group.as_ref().map_or(Ok(()), check_stopped);
        if self.dry_run {
            stopped.unwrap_or_else(ui::warn);
            return ui.show(&value, table);
        }
        stopped?;
        let who = if group.is_some() { "The group" } else { "The new group" };
        ui.confirm_plan(table, format_args!("{who} {name:?} {effect}. Move it?"))?;
        client.commit(name, &targets).await?;
        ui.tell(&value, format_args!("{who} {name:?} {effect}."))
    }
}

async fn delete(client: &Client, ui: &Ui, group: Group) -> Result<()> {
    let name = &group.name;
    check_stopped(&group)?;
    ui.confirm(format_args!("Delete the group {name:?}, with {}?", count(group.offsets.len(), "offset")))?;
    let request = DeleteGroupsRequest { groups_names: vec![name.clone()] };
    let attempt = async || {
        let answer = client.ask(Some(client.coordinator(name).await?), &request).await?;
        check(only(answer.results)?.error_code, None)
    };
    client.retry(attempt).await.with_context(|| format!("cannot delete the group {name:?}"))?;
    ui.tell(&json!({"deleted": [name]}), format_args!("Deleted the group {name:?}."))
}

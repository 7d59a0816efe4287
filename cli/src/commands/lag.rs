//! How far groups are behind.

use std::collections::BTreeMap;

use serde::Serialize;
use taffrail_metadata::BrokerId;

use crate::client::{Client, Group, Offsets, Place};
use crate::ui::{Table, or_dash};
use crate::units::age;

#[derive(Clone, Serialize)]
pub struct Lag {
    pub group: String,
    pub state: String,
    pub members: usize,
    /// In records, over the partitions whose end is known. `None` if there is no such partition.
    pub lag: Option<i64>,
    /// The age of the oldest record that it has not committed.
    pub lag_seconds: Option<u64>,
}

/// The lag of each partition whose end is known.
pub fn lags<'a>(group: &'a Group, ends: &'a Offsets) -> impl Iterator<Item = (&'a Place, i64)> {
    group.offsets.iter().filter_map(|(place, committed)| Some((place, (ends.get(place)? - committed).max(0))))
}

pub fn unread(group: &Group, ends: &Offsets) -> Offsets {
    lags(group, ends).filter(|(_, lag)| *lag > 0).map(|(place, _)| (place.clone(), group.offsets[place])).collect()
}

/// The groups that are furthest behind come first. Only the first `dated` get an age, which costs a fetch.
pub async fn rank(
    client: &Client,
    groups: &[Group],
    ends: &Offsets,
    leaders: &BTreeMap<Place, BrokerId>,
    dated: usize,
) -> Vec<Lag> {
    let total = |group| lags(group, ends).map(|(_, lag)| lag).reduce(i64::saturating_add);
    let mut ranked: Vec<_> = groups.iter().map(|group| (total(group), group)).collect();
    ranked.sort_by_key(|(lag, _)| std::cmp::Reverse(*lag));
    let mut rows = Vec::new();
    for (lag, group) in ranked {
        let lag_seconds = match lag {
            Some(0) => Some(0),
            _ if rows.len() < dated => client.ages(&unread(group, ends), leaders).await.into_values().max(),
            _ => None,
        };
        let (state, members) = (group.state.clone(), group.members.len());
        rows.push(Lag { group: group.name.clone(), state, members, lag, lag_seconds });
    }
    rows
}

pub fn table(rows: &[Lag]) -> Table {
    let mut table = Table::new(&["GROUP", "STATE", ">MEMBERS", ">LAG", ">BEHIND BY"]);
    for row in rows {
        table.row(&[&row.group, &row.state, &row.members, &or_dash(row.lag), &or_dash(row.lag_seconds.map(age))]);
    }
    table
}

//! `taffrail status`

use anyhow::Result;
use serde_json::json;

use super::lag;
use super::survey::Survey;
use crate::client::Client;
use crate::failure::fail;
use crate::ui::{Table, Ui, escape, or_dash};
use crate::units::{count, size};

/// Keeps it to one screen.
const SHOWN_GROUPS: usize = 5;

pub async fn run(client: &Client, ui: &Ui) -> Result<()> {
    let survey = Survey::take(client).await?;
    let groups = lag::rank(client, &survey.groups, &survey.ends, &survey.leaders, SHOWN_GROUPS).await;
    let mut brokers = Table::new(&[">BROKER", "ADDRESS", "RACK", "STATE", ">LEADERS", ">REPLICAS", ">DATA", ">DISK"]);
    for row in &survey.brokers {
        let (data, disk) = (row.data_bytes.map(size), row.disk_percent().map(|percent| format!("{percent}%")));
        let (rack, state) = (or_dash(row.rack.as_ref()), row.state.name());
        brokers.row(&[
            &row.id,
            &row.address,
            &rack,
            &state,
            &row.leaders,
            &row.replicas,
            &or_dash(data),
            &or_dash(disk),
        ]);
    }
    let mut sections = vec![escape(&survey.headline()), findings(&survey), brokers.to_string()];
    if !groups.is_empty() {
        sections.push(lag::table(&groups[..groups.len().min(SHOWN_GROUPS)]).to_string());
    }
    if groups.len() > SHOWN_GROUPS {
        sections.push(format!("`taffrail group list` shows all {} groups.", groups.len()));
    }
    sections.retain(|section| !section.is_empty());
    let Survey { cluster_id, brokers, topics, partitions, problems, notes, .. } = &survey;
    let value = json!({
        "cluster_id": cluster_id, "healthy": problems.is_empty(), "problems": problems, "notes": notes,
        "brokers": brokers, "topics": topics.len(), "partitions": partitions, "groups": groups,
    });
    ui.show(&value, sections.join("\n\n"))?;
    if !problems.is_empty() {
        fail!(Unwell, "the cluster has {}", count(problems.len(), "problem"));
    }
    Ok(())
}

pub fn findings(survey: &Survey) -> String {
    let marked = survey.problems.iter().map(|text| ('!', text)).chain(survey.notes.iter().map(|text| ('-', text)));
    marked.map(|(mark, text)| format!("{mark} {}", escape(text))).collect::<Vec<_>>().join("\n")
}

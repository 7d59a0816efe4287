//! `taffrail restart`. The operator does the work, so interrupting the command stops nothing.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::json;

use super::Context;
use crate::client::retry;
use crate::failure::fail;
use crate::ui::Progress;
use crate::units::{count, now_ms, time};

const RESTART_ANNOTATION: &str = "taffrail.io/restart";
const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Restart {
    /// Return once the operator has been asked
    #[arg(long)]
    no_wait: bool,
}

impl Restart {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (ui, timeout) = (&context.ui, context.connection.timeout);
        let Some(cluster) = context.settings()?.cluster().await? else {
            fail!(BadInput, "only the operator restarts brokers: give --cluster");
        };
        let (title, brokers) = (cluster.title(), cluster.resource.spec.replicas.max(0) as usize);
        if cluster.resource.spec.paused || cluster.resource.is("Hibernated") {
            bail!("{title} is paused or hibernated");
        }
        ui.confirm(format_args!("Restart {} of {title}, one at a time?", count(brokers, "broker")))?;
        let (earlier_pods, request) = (cluster.pods().await?, time(now_ms()));
        cluster.annotate(RESTART_ANNOTATION, Some(&request)).await?;
        let value = json!({"cluster": title, "request": request, "finished": !self.no_wait});
        if self.no_wait {
            return ui.tell(&value, format_args!("Asked the operator to restart {title}."));
        }
        let (mut progress, mut last_active) = (Progress::new("Restarting brokers", brokers), Instant::now());
        loop {
            let (resource, pods) = retry(timeout, async || Ok((cluster.read().await?, cluster.pods().await?))).await?;
            // A later request takes the place of ours.
            let wanted = resource.annotations.get(RESTART_ANNOTATION).unwrap_or(&request);
            let (is_acknowledged, is_active) =
                (resource.status.restarted.as_ref() == Some(wanted), resource.is("Progressing"));
            let renewed = pods.iter().filter(|(uid, is_ready)| **is_ready && !earlier_pods.contains_key(*uid)).count();
            if is_acknowledged && resource.is("Ready") {
                progress.set(brokers, "");
                break;
            }
            let state = resource.explain(if is_active || resource.is("Ready") { "Progressing" } else { "Ready" });
            progress.set(renewed.min(brokers), &state);
            if is_active {
                last_active = Instant::now();
            } else if last_active.elapsed() >= timeout {
                let state = if resource.is("Ready") { "the operator has not taken it up" } else { &state };
                fail!(Unwell, "the restart stays requested, but is held up: {state}");
            }
            tokio::time::sleep(POLL).await;
        }
        drop(progress);
        ui.tell(&value, format_args!("Restarted {} of {title}.", count(brokers, "broker")))
    }
}

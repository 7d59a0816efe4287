//! `taffrail restore`

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use serde_json::json;
use taffrail_metadata::{BrokerId, uuid_text};
use taffrail_store::kubernetes::RESTORE_ANNOTATION;
use taffrail_store::{DirStore, Loss, Restored, Volume, VolumeReport, find_loss, newest_copy, restore_head};

use super::Context;
use crate::client::retry;
use crate::failure::{Exit, fail};
use crate::kubernetes::Cluster;
use crate::offline::DataDir;
use crate::ui::{Progress, Ui};
use crate::units::{count, list, some_of};

const POLL: Duration = Duration::from_millis(500);
/// Brokers look once a second. A younger refusal may be of an earlier request, or about a broker yet to report.
const SETTLED_REFUSAL: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
pub struct Restore {
    /// Do without these brokers' volumes, between commas. What only they hold is lost
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(0..))]
    waive: Vec<BrokerId>,
    /// Without Kubernetes: the brokers' --store
    #[arg(long, value_name = "DIR", requires = "data")]
    store: Option<PathBuf>,
    /// Without Kubernetes: each stopped broker's --data
    #[arg(long, value_name = "DIR", num_args = 1.., requires = "store")]
    data: Vec<PathBuf>,
}

impl Restore {
    pub async fn run(self, context: &Context) -> Result<()> {
        match &self.store {
            Some(store) => self.in_directory(store, &context.ui).await,
            None => match context.settings()?.cluster().await? {
                Some(cluster) => self.on_kubernetes(&cluster, &context.ui, context.connection.timeout).await,
                None => fail!(BadInput, "give --cluster, or --store and --data"),
            },
        }
    }

    fn question(&self, what: &str) -> String {
        match self.waive.as_slice() {
            [] => format!("Restore the metadata of {what} from the newest copy?"),
            ids => format!("What only broker {} holds will be lost. Restore the metadata of {what}?", list(ids)),
        }
    }

    async fn in_directory(&self, store: &Path, ui: &Ui) -> Result<()> {
        let waived: BTreeSet<_> = self.waive.iter().copied().collect();
        // The volumes stay locked to the end, so that no broker starts on one that was counted.
        let (mut volumes, mut reports) = (BTreeMap::new(), BTreeMap::new());
        for path in &self.data {
            let dir = DataDir::open(path)?;
            let (id, volume) = (
                dir.identity.broker,
                Volume { id: dir.identity.volume, incarnations: dir.identity.incarnations.clone() },
            );
            let read = async {
                let copy = dir.metadata_copy()?;
                anyhow::Ok((VolumeReport::new(volume, &copy).await?, copy))
            };
            let (report, copy) = match read.await {
                Err(_) if waived.contains(&id) => continue,
                read => read.with_context(|| format!("cannot read the volume of broker {id}"))?,
            };
            reports.insert(id, report);
            if volumes.insert(id, (dir, copy)).is_some() {
                fail!(BadInput, "two of the directories belong to broker {id}");
            }
        }
        let newest = newest_copy(&reports, &waived)?;
        ui.confirm(self.question(&format!("{store:?}")))?;
        let store = DirStore::open(store)?;
        let Restored { cluster_id, topics, stranded, .. } =
            restore_head(&store, &volumes[&newest].1, &reports, &waived, fastrand::u64(..)).await?;
        let (cluster_id, held) = (uuid_text(cluster_id), count(topics, "topic"));
        let mut words = format!("Restored cluster {cluster_id} with {held}, from broker {newest}. Start the brokers.");
        if !stranded.is_empty() {
            words += &format!(" Only an unclean election can give a leader to {}.", some_of(&stranded));
        }
        ui.tell(&json!({"cluster_id": cluster_id, "topics": topics, "stranded": stranded}), words)
    }

    async fn on_kubernetes(&self, cluster: &Cluster, ui: &Ui, timeout: Duration) -> Result<()> {
        let (store, title) = (cluster.store(), cluster.title());
        let look = async || find_loss(&store).await.map_err(|error| Exit::Unavailable.because(error));
        let Some(Loss { halted, .. }) = look().await? else {
            bail!("there is nothing to restore: no broker of {title} reports lost metadata");
        };
        ui.confirm(format_args!("Brokers {} have stopped. {}", list(&halted), self.question(&title)))?;
        let brokers = cluster.broker_ids().filter(|id| !self.waive.contains(id)).count();
        let (mut progress, mut asked) = (Progress::new("Restoring", 1 + brokers), None::<(String, Instant)>);
        while let Some(Loss { token, refusal, .. }) = retry(timeout, look).await? {
            progress.set(0, refusal.as_deref().unwrap_or("the broker with the newest copy writes the head"));
            match &asked {
                Some((named, since)) if *named == token => {
                    if since.elapsed() >= if refusal.is_some() { SETTLED_REFUSAL } else { timeout.max(SETTLED_REFUSAL) }
                    {
                        // Left in place, it could be carried out when nobody expects it.
                        cluster.annotate(RESTORE_ANNOTATION, None).await?;
                        bail!("the request is withdrawn: {}", refusal.as_deref().unwrap_or("no broker took it up"));
                    }
                }
                // The token changes when a broker reports a newer copy.
                _ => {
                    let waivers: String = self.waive.iter().map(|id| format!(",waive={id}")).collect();
                    cluster.annotate(RESTORE_ANNOTATION, Some(&format!("{token}{waivers}"))).await?;
                    asked = Some((token, Instant::now()));
                }
            }
            tokio::time::sleep(POLL).await;
        }
        let restored = Instant::now();
        loop {
            let ready =
                retry(timeout, async || cluster.pods().await).await?.into_values().filter(|ready| *ready).count();
            progress.set(1 + ready.min(brokers), "the head is back, and brokers start");
            if ready >= brokers {
                break;
            }
            if restored.elapsed() >= timeout {
                fail!(Unwell, "the metadata is restored, but only {ready} of {brokers} brokers are ready so far");
            }
            tokio::time::sleep(POLL).await;
        }
        drop(progress);
        ui.tell(&json!({"cluster": title}), format_args!("Restored {title}. `taffrail status` shows its partitions."))
    }
}

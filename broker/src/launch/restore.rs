//! The step that restores a directory store's head from the brokers' volumes (rule 4).

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use taffrail_metadata::{BrokerId, uuid_text};
use taffrail_store::{DirCopy, DirStore, Halt, Restored, VolumeReport, newest_copy, restore_head};

use super::say;
use crate::data_dir::DataDir;
use crate::joining::random_seed;

const MAX_NAMED_PARTITIONS: usize = 20;

#[derive(clap::Args)]
pub(super) struct Restore {
    /// The brokers' --store
    #[arg(long, value_name = "DIR", required_unless_present = "dir", requires = "data")]
    store: Option<PathBuf>,
    /// Each broker's --data. The brokers must be stopped
    #[arg(long, value_name = "DIR", num_args = 1..)]
    data: Vec<PathBuf>,
    /// The --dir of a dev cluster, in place of --store and --data
    #[arg(long, value_name = "DIR", conflicts_with_all = ["store", "data"])]
    dir: Option<PathBuf>,
    /// Do without this broker's volume. What only it holds is lost
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(i32).range(0..))]
    waive: Vec<BrokerId>,
}

/// Adds the remedy to an error that a lost head caused.
pub(super) fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<Halt>() {
        Some(halt) if halt.is_loss() => {
            anyhow!("{error:#}; if the store is the right one, see `taffrail-broker restore`")
        }
        _ => error,
    }
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let (store_path, data_paths) = self.paths()?;
        let waived: BTreeSet<BrokerId> = self.waive.iter().copied().collect();
        // Locked to the end, so that no broker starts on a volume that was counted.
        let mut volumes = BTreeMap::new();
        for (earlier, path) in data_paths.iter().enumerate() {
            ensure!(!data_paths[..earlier].contains(path), "{path:?} is given twice");
            let data = DataDir::open_existing(path)?;
            let id = data.identity().broker;
            if let Some(first) = volumes.insert(id, data) {
                bail!("{:?} and {path:?} both belong to broker {id}", first.path());
            }
        }
        let (mut reports, mut copies) = (BTreeMap::new(), BTreeMap::new());
        for (&id, data) in &volumes {
            let read = async {
                let copy = DirCopy::open(data.copy_path())?;
                anyhow::Ok((VolumeReport::new(data.identity().as_volume(), &copy).await?, copy))
            };
            let (report, copy) = match read.await {
                Err(_) if waived.contains(&id) => continue,
                read => read.with_context(|| format!("cannot read the volume of broker {id}, which is not waived"))?,
            };
            let holds = report.sequence().map_or("no copy".to_owned(), |sequence| format!("sequence {sequence}"));
            say(&format!("Broker {id} has {holds} in {:?}.", data.path()));
            reports.insert(id, report);
            copies.insert(id, copy);
        }
        let newest = newest_copy(&reports, &waived)?;
        let store = DirStore::open(&store_path)?;
        let restored = restore_head(&store, &copies[&newest], &reports, &waived, random_seed()).await?;
        say(&summary(&restored, newest, &waived));
        Ok(())
    }

    fn paths(&self) -> Result<(PathBuf, Vec<PathBuf>)> {
        let Some(dir) = &self.dir else {
            return Ok((self.store.clone().context("give --store or --dir")?, self.data.clone()));
        };
        let data: Vec<PathBuf> = super::dev::data_paths(dir).filter(|path| path.exists()).collect();
        ensure!(!data.is_empty(), "{dir:?} holds no dev cluster");
        Ok((dir.join("store"), data))
    }
}

fn summary(restored: &Restored, newest: BrokerId, waived: &BTreeSet<BrokerId>) -> String {
    let Restored { cluster_id, from_sequence, sequence, topics, stranded } = restored;
    let mut lines = vec![
        format!("Restored cluster {} from the copy of broker {newest}.", uuid_text(*cluster_id)),
        format!("Sequence {from_sequence} is now {sequence}. Topics: {topics}."),
    ];
    lines.extend(waived.iter().map(|id| format!("Broker {id} is waived: it counts as holding no records.")));
    if !stranded.is_empty() {
        let (count, names) = (stranded.len(), stranded[..stranded.len().min(MAX_NAMED_PARTITIONS)].join(", "));
        lines.push(format!("Partitions that only an unclean election can give a leader: {count} ({names})."));
    }
    lines.push("Start the brokers again.".to_owned());
    lines.join("\n")
}

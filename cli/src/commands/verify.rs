//! `taffrail verify`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use taffrail_log::Log;

use crate::failure::fail;
use crate::offline::{DataDir, place_of};
use crate::ui::{Progress, Ui, escape};
use crate::units::{count, size};

#[derive(clap::Args)]
pub struct Verify {
    /// The broker's --data. Nothing in it is changed
    dir: PathBuf,
}

impl Verify {
    pub async fn run(self, ui: &Ui) -> Result<()> {
        let dir = DataDir::open(&self.dir)?;
        let (image, mut logs) = (dir.image().await, dir.logs()?);
        let ids = logs.volume.ids();
        let size_bytes = ids.iter().filter_map(|id| logs.volume.log(*id)).map(Log::size_bytes).sum();
        let bar = Progress::of_bytes("Verifying", size_bytes);
        logs.scrub(|bytes| bar.inc(bytes as u64))?;
        bar.finish_and_clear();

        let metadata_fault = match &image {
            Err(error) => Some(format!("{error:#}")),
            Ok(None) if !ids.is_empty() => Some("the local copy of the metadata is missing".to_owned()),
            Ok(_) => None,
        };
        let (mut lines, mut rows) = (Vec::from_iter(metadata_fault.clone()), Vec::new());
        for damage in ids.iter().filter_map(|id| logs.volume.log(*id)?.damage()) {
            let place = place_of(damage.id, image.as_ref().ok().and_then(Option::as_ref));
            let (offset, byte, file, reason) = (damage.offset, damage.position, damage.file.display(), &damage.reason);
            lines.push(format!("{place} is damaged at offset {offset}, byte {byte} of {file}: {reason}"));
            rows.push(json!({
                "topic": place.topic, "partition": place.partition, "offset": offset, "file": file.to_string(),
                "byte": byte, "reason": reason,
            }));
        }
        let (broker, is_clean, faults) = (dir.identity.broker, logs.was_shut_down_cleanly, lines.len());
        lines.push(format!(
            "Broker {broker} has {} with {}, and {}. It {} shut down cleanly.",
            count(ids.len(), "log"),
            size(size_bytes),
            if faults == 0 { "no damage" } else { "damage" },
            if is_clean { "was" } else { "was not" },
        ));
        let value = json!({
            "broker": broker, "logs": ids.len(), "size_bytes": size_bytes, "clean_shutdown": is_clean,
            "damaged": rows, "metadata_fault": metadata_fault,
        });
        ui.show(&value, lines.iter().map(|line| escape(line)).collect::<Vec<_>>().join("\n"))?;
        if faults > 0 {
            fail!(Unwell, "{:?} has {}", self.dir, count(faults, "fault"));
        }
        Ok(())
    }
}

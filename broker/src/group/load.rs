//! Reads a partition into a coordinator.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use taffrail_group::{Coordinator, Loader};
use taffrail_log::{FirstBatch, Wait};
use taffrail_metadata::Image;
use taffrail_protocol::batch::Batch;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::serving::now;
use crate::replica::{Position, View};

const READ_BYTES: usize = 1 << 20;

/// Reads up to the high watermark of `position`. Gives up if the leader changes meanwhile.
pub(super) async fn load(
    view: Arc<View>,
    position: Position,
    image: Arc<Image>,
    loads: &Semaphore,
) -> Result<Coordinator> {
    let read = move || {
        let loader = replay(&view, position)?;
        Ok(loader.finish(image, Uuid::new_v4().as_u64_pair().1, now())?)
    };
    if position.start_offset == position.high_watermark {
        return read();
    }
    let _permit = loads.acquire().await?;
    tokio::task::spawn_blocking(read).await?
}

fn replay(view: &View, position: Position) -> Result<Loader> {
    let (mut loader, mut offset) = (Loader::default(), position.start_offset);
    while offset < position.high_watermark {
        ensure!(view.position().leader_epoch == position.leader_epoch, "the leader changed");
        let slice = view.reader.slice(offset, position.high_watermark, READ_BYTES, FirstBatch::Always, Wait::Block)?;
        let slice = slice.with_context(|| format!("the log has no batch from offset {offset} on"))?;
        for batch in Batch::split(slice.read()?) {
            let batch = batch?;
            loader.replay(&batch)?;
            offset = batch.header.next_offset();
        }
    }
    Ok(loader)
}

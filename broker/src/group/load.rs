//! Reads a partition into a coordinator.

use std::sync::Arc;

use anyhow::{Result, ensure};
use taffrail_group::{Coordinator, Loader};
use taffrail_metadata::Image;
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::clock::now;
use crate::replica::{Position, View, replay};

/// Reads up to the high watermark of `position`. Gives up if the leader changes meanwhile.
pub(super) async fn load(
    view: Arc<View>,
    position: Position,
    image: Arc<Image>,
    loads: &Semaphore,
) -> Result<Coordinator> {
    let read = move || {
        let loader = read_log(&view, position)?;
        Ok(loader.finish(image, Uuid::new_v4().as_u64_pair().1, now())?)
    };
    if position.start_offset == position.high_watermark {
        return read();
    }
    let _permit = loads.acquire().await?;
    tokio::task::spawn_blocking(read).await?
}

fn read_log(view: &View, position: Position) -> Result<Loader> {
    let mut loader = Loader::default();
    replay(&view.reader, position.start_offset..position.high_watermark, |batch| {
        ensure!(view.position().leader_epoch == position.leader_epoch, "the leader changed");
        Ok(loader.replay(batch)?)
    })?;
    Ok(loader)
}

//! The directory store, for brokers on one host.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use taffrail_store::{DirStore, Store};
use uuid::Uuid;

use crate::peer::Secret;

/// Opens the store, and the peer secret in it: whoever can read the store belongs to the cluster.
pub(super) fn open_store(dir: &Path) -> Result<(Arc<dyn Store>, Secret)> {
    let store = Arc::new(DirStore::open(dir)?);
    let path = dir.join("peer-secret");
    let secret = read_or_create(&path).with_context(|| format!("cannot read {path:?}"))?;
    Ok((store, Secret::new(&secret).with_context(|| format!("{path:?}"))?))
}

fn read_or_create(path: &Path) -> std::io::Result<Vec<u8>> {
    if !path.exists() {
        let draft = path.with_extension(Uuid::new_v4().simple().to_string());
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        writeln!(file, "{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())?;
        file.sync_all()?;
        // Unlike a rename, a link fails if another broker was first.
        let linked = fs::hard_link(&draft, path);
        fs::remove_file(&draft)?;
        linked.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
    }
    fs::read(path)
}

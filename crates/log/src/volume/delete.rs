//! Deleting and resetting logs.
//!
//! A deletion is one rename, to a name that holds the log's generation. Recovery takes that name as the end of the
//! catalog's record, and so of the journal's entries. The directory is therefore removed only after the record.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Volume;
use crate::catalog::{Change, Cleaning, Snapshot};
use crate::env::Env;
use crate::error::if_found;
use crate::log::Progress;
use crate::names::Trash;
use crate::read::{Closed, View};
use crate::{Error, LogId, Result};

#[derive(Default)]
pub(super) struct Deletions {
    /// The rename may not be durable.
    pub renamed: BTreeSet<Trash>,
    /// The catalog may still have a record. Includes `renamed`.
    pub listed: BTreeSet<Trash>,
    pub removable: BTreeSet<Trash>,
    /// The catalog had no room to drop the record. The name must stay, but the files can go and make that room.
    pub emptiable: BTreeSet<Trash>,
}

impl Deletions {
    pub fn synced(&mut self, trash: &[Trash]) {
        trash.iter().for_each(|trash| _ = self.renamed.remove(trash));
    }

    pub fn unlisted(&mut self, trash: &[Trash]) {
        self.synced(trash);
        self.removable.extend(trash.iter().filter(|trash| self.listed.remove(trash)));
    }
}

impl Trash {
    pub(super) fn unlist(&self) -> Change {
        Change::Drop { id: self.id, generation: self.generation }
    }

    pub(super) fn empty(&self, env: &Env) -> Result<()> {
        env.empty_dir(&env.root.join(self.to_string()))
    }

    pub(super) fn remove(&self, env: &Env) -> Result<()> {
        env.remove_dir(&env.root.join(self.to_string()))
    }
}

impl Volume {
    /// Frees the id at once. The next sync round makes the deletion durable, which
    /// [`is_deletion_pending`](Self::is_deletion_pending) shows; a chore removes the files, those in quarantine
    /// too. An unknown id is no error.
    pub fn delete(&mut self, id: LogId) -> Result<()> {
        self.drop_quarantines(id)?;
        if self.logs.contains_key(&id) {
            self.discard(id, View { closed: Some(Closed::Deleted), ..View::default() })?;
            self.logs.remove(&id);
            self.busy.remove(&id);
        }
        Ok(())
    }

    /// Whether a crash could still bring back a log that was deleted under this id.
    pub fn is_deletion_pending(&self, id: LogId) -> bool {
        self.deletions.renamed.range(Trash { id, generation: 0 }..=Trash { id, generation: u64::MAX }).next().is_some()
    }

    /// Drops everything, damage included, and starts the log again at `start_offset`, durably. Blocks. After a crash
    /// on the way, or a recoverable error, the log may be empty at offset 0 instead.
    ///
    /// `purged_below` is [that](crate::Log::purged_below) of the log which will be copied into this one.
    pub fn reset(&mut self, id: LogId, start_offset: i64, purged_below: i64) -> Result<()> {
        let old = self.logs.get(&id).ok_or(Error::UnknownLog(id))?;
        if start_offset < 0 {
            return Err(Error::Refused { id, what: format!("a reset to offset {start_offset}") });
        }
        if (start_offset, purged_below) == (0, 0) && !old.progress.has_dir && !self.is_deletion_pending(id) {
            return self.env.check();
        }
        self.discard(id, View::default())?;
        self.start_again(id);

        let (env, catalog) = (self.env.clone(), self.catalog.clone());
        let trash: Vec<_> = self.deletions.listed.iter().copied().collect();
        let log = self.change(id).ok_or(Error::UnknownLog(id))?;
        env.attempt("create", &log.dir.path, env.disk.create_dir(&log.dir.path))?;
        log.progress.has_dir = true;
        log.dir.sync()?;
        env.sync_dir(&env.root)?;
        let cleaning = Cleaning { purged_below, ..Cleaning::default() };
        let snapshot = Arc::new(Snapshot { end_offset: start_offset, cleaning, ..Snapshot::default() });
        let mut record = log.record(snapshot.end(), Some(snapshot.clone()));
        (record.start_offset, record.high_watermark) = (start_offset, start_offset);
        catalog.lock().commit(trash.iter().map(Trash::unlist).chain([Change::Put { id, record }]).collect())?;

        (log.contents.start_offset, log.contents.end_offset, log.high_watermark) =
            (start_offset, start_offset, start_offset);
        log.contents.cleaning = cleaning;
        log.progress = Progress { is_busy: true, ..Progress::settled(snapshot, start_offset, start_offset) };
        log.publish(&[]);
        self.deletions.unlisted(&trash);
        Ok(())
    }

    /// For a log that begins to lead. If it is a partial copy or was salvaged, new records are about to take offsets
    /// below its [`purged_below`](crate::Log::purged_below), where removing their tombstones would leave no trace.
    /// So that is lowered to the end, durably. Blocks, in that case alone.
    pub fn end_copying(&mut self, id: LogId) -> Result<()> {
        if self.log(id).is_none_or(|log| log.purged_below() <= log.end_offset()) {
            return Ok(());
        }
        let (generation, catalog) = (self.new_generation(), self.catalog.clone());
        let log = self.change(id).ok_or(Error::UnknownLog(id))?;
        let end_offset = log.end_offset();
        let before = std::mem::replace(&mut log.contents.cleaning.purged_below, end_offset);
        log.truncate(end_offset, generation, &catalog).inspect_err(|_| log.contents.cleaning.purged_below = before)
    }

    /// Makes the log's directory trash, and shows its readers `view`.
    fn discard(&mut self, id: LogId, view: View) -> Result<()> {
        let log = self.logs.get(&id).ok_or(Error::UnknownLog(id))?;
        let (trash, has_dir) = (Trash { id, generation: log.generation }, log.progress.has_dir);
        self.move_away(id, &trash.to_string(), view)?;
        if has_dir {
            self.deletions.renamed.insert(trash);
            self.deletions.listed.insert(trash);
        }
        Ok(())
    }

    /// Gives the log's directory another name, and shows its readers `view`.
    pub(super) fn move_away(&self, id: LogId, name: &str, view: View) -> Result<()> {
        let (env, log) = (&self.env, self.logs.get(&id).ok_or(Error::UnknownLog(id))?);
        env.check()?;
        let (mut generation, path) = (log.dir.lock(), env.root.join(name));
        if log.progress.has_dir
            && env.attempt("rename", &log.dir.path, if_found(env.disk.rename(&log.dir.path, &path)))?.is_none()
        {
            // The directory went missing, but recovery still needs the name.
            env.attempt("create", &path, env.disk.create_dir(&path))?;
        }
        *generation = None;
        log.reader.publish(view);
        log.contents.segments.iter().for_each(|segment| segment.retire());
        Ok(())
    }

    /// Puts a blank log in the place of one that has been moved away, with what the owner had told that one.
    pub(super) fn start_again(&mut self, id: LogId) {
        let mut log = self.blank_log(id);
        if let Some(old) = self.logs.remove(&id) {
            (log.is_essential, log.tombstones.bound) = (old.is_essential, old.tombstones.bound);
            (log.config, log.reader) = (old.config, old.reader);
        }
        self.logs.insert(id, Box::new(log));
    }
}

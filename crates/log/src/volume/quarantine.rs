//! Ending a log's damage without deleting anything: its files, or the bad part of them, go to a quarantine.

use std::ops::RangeInclusive;

use super::Volume;
use crate::error::if_found;
use crate::flush::{Root, flush_all};
use crate::names::{Cause, FileKind, FileName, Quarantine};
use crate::read::View;
use crate::{Error, LogId, Result};

impl Volume {
    /// Moves the log's files to a quarantine, durably, and leaves an empty log at offset 0 behind the same reader. Of
    /// two that were set aside, the one with more bytes stays. Blocks. After a recoverable error, call it again.
    pub fn set_aside(&mut self, id: LogId, _now_ms: i64) -> Result<()> {
        let log = self.logs.get(&id).ok_or(Error::UnknownLog(id))?;
        if log.progress.has_dir {
            if log.is_usable() {
                // What only the journal holds would be missing from the quarantine after a power cut.
                flush_all(&self.env, [log.flush()].iter(), Root::Unchanged)?;
            }
            let quarantine = Quarantine { id, generation: log.generation, cause: Cause::SetAside };
            self.move_away(id, &quarantine.to_string(), View::default())?;
            self.deletions.listed.insert(quarantine.as_trash());
            self.quarantines.insert(quarantine);
            self.start_again(id);
            tracing::warn!(log = %id, path = %self.env.root.join(quarantine.to_string()).display(), "set a log aside");
        }
        self.env.sync_dir(&self.env.root)?;
        self.keep_fullest(id)
    }

    /// Whether files that [`set_aside`](Self::set_aside) moved are still kept, by this process or an earlier one.
    pub fn has_set_aside(&self, id: LogId) -> bool {
        self.quarantines.range(all_of(id)).any(|quarantine| quarantine.cause == Cause::SetAside)
    }

    /// Has a chore remove what was set aside. What [`salvage`](Self::salvage) kept stays.
    pub fn drop_set_aside(&mut self, id: LogId) {
        for quarantine in self.set_aside_of(id) {
            // Any other error has stopped the volume, which its next write reports.
            let dropped = self.drop_quarantine(quarantine);
            drop(self.env.unless_exhausted(dropped));
        }
    }

    /// Keeps the batches before the first bad one as a usable log, and the rest in a quarantine that stays until the
    /// log is deleted. Blocks while it reads the whole log. After a recoverable error the log is still damaged.
    pub fn salvage(&mut self, id: LogId, now_ms: i64) -> Result<()> {
        self.env.check()?;
        let log = self.logs.get(&id).ok_or(Error::UnknownLog(id))?;
        if log.damage().is_none() {
            return Ok(());
        }
        let (catalog, [settled, kept, salvaged]) = (self.catalog.clone(), [(); 3].map(|()| self.new_generation()));
        let quarantine = Quarantine { id, generation: kept, cause: Cause::Salvaged };
        let path = self.env.root.join(quarantine.to_string());
        let log = self.change(id).ok_or(Error::UnknownLog(id))?;
        if log.is_usable() {
            // Cuts nothing, but ends the jobs that are out, and makes the directory and the catalog agree.
            log.truncate(log.end_offset(), settled, &catalog)?;
        }
        let result = log.salvage(&path, salvaged, &catalog, now_ms);
        if self.env.disk.list(&path).is_ok() {
            self.quarantines.insert(quarantine);
            // The log still has all of it, and attempts on a full disk must not pile up.
            if result.as_ref().is_err_and(Error::is_recoverable) {
                let _ = self.env.unless_exhausted(self.env.remove_dir(&path))?;
                self.quarantines.remove(&quarantine);
            }
        }
        result
    }

    /// For a log that is being deleted.
    pub(super) fn drop_quarantines(&mut self, id: LogId) -> Result<()> {
        for quarantine in self.quarantines.range(all_of(id)).copied().collect::<Vec<_>>() {
            self.drop_quarantine(quarantine)?;
            self.deletions.renamed.insert(quarantine.as_trash());
        }
        Ok(())
    }

    /// The root directory must have been synced, or a crash could keep the removal of one and lose the other.
    pub(super) fn keep_fullest(&mut self, id: LogId) -> Result<()> {
        let all = self.set_aside_of(id);
        if all.len() < 2 {
            return Ok(());
        }
        let sized = all.into_iter().map(|quarantine| Ok((self.size_of(quarantine)?, quarantine)));
        let mut sized = sized.collect::<Result<Vec<_>>>()?;
        sized.sort_unstable();
        sized.pop();
        sized.into_iter().try_for_each(|(_, quarantine)| self.drop_quarantine(quarantine))
    }

    fn set_aside_of(&self, id: LogId) -> Vec<Quarantine> {
        self.quarantines.range(all_of(id)).filter(|quarantine| quarantine.cause == Cause::SetAside).copied().collect()
    }

    fn size_of(&self, quarantine: Quarantine) -> Result<u64> {
        let (env, dir) = (&self.env, self.env.root.join(quarantine.to_string()));
        let names = env.attempt("list", &dir, if_found(env.disk.list(&dir)))?.unwrap_or_default();
        let logs = names.iter().filter(|name| FileName::parse(name).is_some_and(|file| file.kind == FileKind::Log));
        logs.map(|name| env.attempt("inspect", &dir, env.disk.size_bytes(&dir.join(name)))).sum()
    }

    fn drop_quarantine(&mut self, quarantine: Quarantine) -> Result<()> {
        let (env, trash) = (&self.env, quarantine.as_trash());
        let (from, to) = (env.root.join(quarantine.to_string()), env.root.join(trash.to_string()));
        env.check()?;
        env.attempt("rename", &from, if_found(env.disk.rename(&from, &to)))?;
        self.quarantines.remove(&quarantine);
        self.deletions.listed.insert(trash);
        Ok(())
    }
}

fn all_of(id: LogId) -> RangeInclusive<Quarantine> {
    Quarantine { id, generation: 0, cause: Cause::SetAside }..=Quarantine {
        id,
        generation: u64::MAX,
        cause: Cause::Salvaged,
    }
}

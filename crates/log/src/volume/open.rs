//! Opening and closing a volume.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use uuid::Uuid;

use super::checkpoint::Depth;
use super::delete::Deletions;
use super::scrub::{Scrub, Start};
use super::{Volume, mark_busy};
use crate::catalog::{self, Catalog, Change, Found, Record, ScrubMark, State, Trust};
use crate::dir::LogDir;
use crate::env::Env;
use crate::flush::{Flush, Root, flush_all};
use crate::journal::{self, Journal, Replay};
use crate::log::{Finding, Progress, Recovered, recover};
use crate::names::{Cause, FileKind, Quarantine, Trash};
use crate::segment::DataFile;
use crate::{Damage, Disk, Log, LogId, Result, VolumeOptions};

/// Recovery syncs this many logs at a time, which bounds its descriptors.
const FLUSH_GROUP_LOGS: usize = 128;

/// What opening a volume found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// The token given to [`Volume::close`], if every log is exactly as it was then. No later open returns it.
    pub shutdown_token: Option<Uuid>,
    /// One for each log that is not usable.
    pub damaged: Vec<Damage>,
}

/// The volume's directory, sorted by what its entries are.
struct Listing {
    logs: BTreeSet<LogId>,
    trash: BTreeSet<Trash>,
    quarantines: BTreeSet<Quarantine>,
}

impl Volume {
    /// Opens the volume in `dir`, creating it if need be. Everything it then reports is durable. The caller makes sure
    /// that no other process has it open.
    pub fn open(disk: Arc<dyn Disk>, dir: impl Into<PathBuf>, now_ms: i64) -> Result<(Self, Recovery)> {
        Self::open_with(disk, dir, VolumeOptions::default(), now_ms)
    }

    pub fn open_with(
        disk: Arc<dyn Disk>,
        dir: impl Into<PathBuf>,
        options: VolumeOptions,
        now_ms: i64,
    ) -> Result<(Self, Recovery)> {
        let env = Env::new(disk, dir.into(), options);
        let listing = Listing::read(&env)?;
        let mut catalog = load_catalog(&env, &listing)?;
        let token = catalog.state.token;
        let (journal, mut replay) = open_journal(&env, &mut catalog, &listing)?;
        let generations = catalog.state.records.values().map(|record| record.generation);
        let mut next_generation = generations.max().unwrap_or(0).max(listing.last_generation()) + 1;
        let mut recovery = Recovery::default();

        // The token goes before anything else changes.
        let set_aside = listing.quarantines.iter().filter(|quarantine| quarantine.cause == Cause::SetAside);
        let ended = listing.trash.iter().copied().chain(set_aside.map(Quarantine::as_trash));
        let mut changes: Vec<_> = [Change::Opened].into_iter().chain(ended.map(|trash| trash.unlist())).collect();
        let mut has_changed = false;
        if token.is_some() {
            for &id in listing.logs.iter().filter(|id| !catalog.state.records.contains_key(id)) {
                let record = Record { generation: next_generation, trust: Trust::Unchecked, ..Record::default() };
                changes.push(Change::Put { id, record });
                (next_generation, has_changed) = (next_generation + 1, true);
            }
        }
        catalog.commit(changes)?;

        let mut changes = Vec::new();
        let (mut logs, mut flushes) = (BTreeMap::new(), Vec::new());
        let ids: BTreeSet<_> = listing.logs.iter().chain(catalog.state.records.keys()).copied().collect();
        for id in ids {
            let listed = catalog.state.records.get(&id);
            let mut record = listed.cloned().unwrap_or_else(|| {
                next_generation += 1;
                Record { generation: next_generation - 1, ..Record::default() }
            });
            let journaled = listed.and_then(|_| replay.logs.remove(&(id, record.generation))).unwrap_or_default();
            record.synced = record.synced.max(journaled.synced);
            let is_missing = !listing.logs.contains(&id);
            if is_missing {
                record.trust = Trust::Missing;
            } else if let (Some(position), Trust::Sound) = (replay.lost_at, &record.trust) {
                record.trust = Trust::Lost { file: journal::FILE_NAME.into(), position };
            }
            let dir = LogDir::new(&env, id, record.generation);
            let Recovered { finding, mut flush } = recover(&dir, &record, &journal, &journaled.patches, now_ms)?;
            let is_as_recorded = matches!(finding, Finding::AsRecorded(_));
            has_changed |= !is_as_recorded;
            let log = revive(dir, &mut record, finding);
            if !is_missing && (token.is_none() || !is_as_recorded) {
                include_last_segment(&log, &mut flush)?;
                flush.save_producers(&log.contents.segments)?;
                flushes.push(flush);
            }
            if flushes.len() == FLUSH_GROUP_LOGS {
                flush_all(&env, std::mem::take(&mut flushes).iter(), Root::Unchanged)?;
            }
            if listed != Some(&record) {
                changes.push(Change::Put { id, record });
            }
            recovery.damaged.extend(log.damage().cloned());
            logs.insert(id, Box::new(log));
        }
        flush_all(&env, flushes.iter(), Root::Unchanged)?;
        let ring = journal.ring_after(catalog.state.journal_tail);
        changes.push(Change::JournalTail { position: ring.tail });
        let mark = catalog.state.scrub.clone().unwrap_or(ScrubMark { started_ms: now_ms, ..ScrubMark::default() });
        changes.extend(catalog.state.scrub.is_none().then(|| Change::Scrub(mark.clone())));
        catalog.commit(changes)?;
        recovery.shutdown_token = token.filter(|_| !has_changed);

        let mut busy = BTreeSet::new();
        logs.values_mut().filter(|log| !log.is_recorded()).for_each(|log| mark_busy(&mut busy, log));
        let mut volume = Self {
            env,
            catalog: Arc::new(Mutex::new(catalog)),
            journal: Arc::new(journal),
            ring,
            logs,
            busy,
            next_generation,
            deletions: Deletions { removable: listing.trash, ..Deletions::default() },
            rounds: Default::default(),
            schedule: Default::default(),
            quarantines: listing.quarantines.clone(),
            scrub: Scrub::new(mark),
            room: Default::default(),
            crowd: Default::default(),
        };
        for Quarantine { id, .. } in listing.quarantines {
            // So that the owner, who deletes by `ids`, sees that something is left.
            if !volume.logs.contains_key(&id) {
                volume.start_again(id);
            }
            let kept = volume.keep_fullest(id);
            volume.env.unless_exhausted(kept)?;
        }
        volume.resume_scrub(if recovery.shutdown_token.is_some() { Start::Clean } else { Start::Unclean }, now_ms);
        Ok((volume, recovery))
    }

    /// Syncs everything and leaves `token` for the next open, which then reads no segment. Jobs that are still out
    /// come to nothing, but must have stopped running before the volume is opened again.
    pub fn close(self, token: Uuid) -> Result<()> {
        self.logs.values().try_for_each(|log| log.sync_undone())?;
        let mut checkpoint = self.plan_checkpoint(|log| (!log.is_recorded()).then_some(Depth::Snapshot), 0);
        checkpoint.scrub = Some(self.scrub_mark());
        checkpoint.last_change = Some(Change::Closed { token });
        checkpoint.run()
    }
}

impl Listing {
    /// Also makes the names durable: the process that changed them may have died before its sync.
    fn read(env: &Env) -> Result<Self> {
        env.attempt("create", &env.root, create_dirs(&*env.disk, &env.root))?;
        env.sync_dir(&env.root)?;
        let names = env.attempt("list", &env.root, env.disk.list(&env.root))?;
        Ok(Self {
            logs: names.iter().filter_map(|name| LogId::parse(name)).collect(),
            trash: names.iter().filter_map(|name| Trash::parse(name)).collect(),
            quarantines: names.iter().filter_map(|name| Quarantine::parse(name)).collect(),
        })
    }

    /// The highest that a name holds.
    fn last_generation(&self) -> u64 {
        let quarantined = self.quarantines.iter().map(|quarantine| quarantine.generation);
        self.trash.iter().map(|trash| trash.generation).chain(quarantined).max().unwrap_or(0)
    }
}

fn create_dirs(disk: &dyn Disk, path: &Path) -> std::io::Result<()> {
    match (disk.list(path), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound && !path.as_os_str().is_empty() => {
            create_dirs(disk, parent)?;
            disk.create_dir(path)
                .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
        }
        _ => Ok(()),
    }
}

/// The catalog, or a new one that says how far each log found here can be trusted.
fn load_catalog(env: &Arc<Env>, listing: &Listing) -> Result<Catalog> {
    const NOT_OURS: [ErrorKind; 4] =
        [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem, ErrorKind::InvalidInput, ErrorKind::Unsupported];
    let trust = match Catalog::load(env)? {
        Found::Sound(catalog) => return Ok(*catalog),
        Found::Nothing => Trust::Unchecked,
        Found::Damaged { position } => {
            Catalog::preserve_damaged(env)?;
            Trust::Lost { file: catalog::FILE_NAME.into(), position }
        }
    };
    for (depth, ancestor) in env.root.ancestors().skip(1).enumerate() {
        let ancestor = if ancestor.as_os_str().is_empty() { Path::new(".") } else { ancestor };
        // Further up, a directory may be closed to us or read-only, and then we did not change it.
        match env.disk.sync_dir(ancestor) {
            Err(error) if depth > 0 && NOT_OURS.contains(&error.kind()) => break,
            synced => env.dir_synced(ancestor, synced)?,
        }
    }
    let generation = listing.last_generation() + 1;
    let records = listing.logs.iter().map(|&id| (id, Record { generation, trust: trust.clone(), ..Record::default() }));
    let (salt, journal_bytes) = (env.disk.random(), Journal::size_for_new_volume(env));
    Journal::create(env, salt, journal_bytes)?;
    Catalog::create(
        env,
        salt,
        State { token: None, journal_bytes, journal_tail: 0, records: records.collect(), scrub: None },
    )
}

fn open_journal(env: &Arc<Env>, catalog: &mut Catalog, listing: &Listing) -> Result<(Journal, Replay)> {
    let State { token, journal_bytes, journal_tail, .. } = catalog.state;
    let is_needed = token.is_none() && !listing.logs.is_empty();
    match Journal::open(env, catalog.salt, journal_bytes)? {
        Some(journal) if is_needed => journal.replay(journal_tail).map(|replay| (journal, replay)),
        Some(journal) => Ok((journal, Replay::default())),
        None => {
            // Before there is a new journal, in which the next open would find nothing amiss.
            let trust = Trust::Lost { file: journal::FILE_NAME.into(), position: 0 };
            let harmed = catalog.state.records.iter().filter(|(_, record)| is_needed && record.trust == Trust::Sound);
            let lose = |(&id, record): (&LogId, &Record)| Change::Put {
                id,
                record: Record { trust: trust.clone(), snapshot: None, ..*record },
            };
            catalog.commit(harmed.map(lose).collect())?;
            let replay = Replay { lost_at: is_needed.then_some(0), ..Replay::default() };
            Ok((Journal::create(env, catalog.salt, journal_bytes)?, replay))
        }
    }
}

/// Makes a log of what recovery found, and brings its record up to date.
fn revive(dir: Arc<LogDir>, record: &mut Record, finding: Finding) -> Log {
    let mut log = Log::blank(dir, record.generation);
    let snapshot = match finding {
        Finding::Damaged(damage) => {
            tracing::error!(%damage, "a log is unusable");
            (log.unusable, log.progress.has_dir) = (Some(Box::new(damage)), true);
            log.publish(&[]);
            return log;
        }
        Finding::AsRecorded(contents) => {
            log.contents = contents;
            record.snapshot.clone().unwrap_or_default()
        }
        Finding::Changed(contents) => {
            log.contents = contents;
            log.contents.snapshot()
        }
    };
    let has_expired = !log.contents.advance_start(record.start_offset).is_empty();
    log.high_watermark = record.high_watermark.clamp(log.start_offset(), log.end_offset());
    log.progress = Progress::settled(snapshot.clone(), log.start_offset(), log.high_watermark);
    if has_expired {
        log.progress.made_garbage();
    } else if log.contents.segments.iter().any(|segment| segment.has_unsaved()) {
        log.progress.changed_layout();
    }
    log.publish(&[]);
    *record = log.record(snapshot.end(), Some(snapshot));
    log
}

/// A crash between cutting the last segment and syncing it leaves nothing to see, but the tail could still come back.
fn include_last_segment(log: &Log, flush: &mut Flush) -> Result<()> {
    let last = log.progress.snapshot.as_ref().and_then(|snapshot| snapshot.segments.last());
    let Some(path) = last.map(|last| log.dir.file(last.summary.base_offset, FileKind::Log)) else {
        return Ok(());
    };
    if flush.files.iter().all(|file| file.path != path) {
        let raw = log.dir.env.attempt("open", &path, log.dir.env.disk.open(&path))?;
        flush.files.push(DataFile::new(raw, path, log.id()));
    }
    Ok(())
}

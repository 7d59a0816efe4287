use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use uuid::Uuid;

use super::files::{if_present, names_in, read_if_present, sync_path};
use crate::{StoreError, Version, Versioned};

const MARKER: &str = "current.";
const DATA: &str = "data.";
/// Each further try means that another write landed in the microseconds between two system calls.
const MAX_READ_TRIES: usize = 64;

/// One value under compare-and-swap, with no lock that a frozen process could hold.
///
/// The directory holds the value in `data.<version>`, and one empty file `current.<version>`. A writer adds its own
/// data file and then renames the marker. No version is used twice, so of all who rename one marker exactly one
/// succeeds, however late the others come. A crash leaves at worst a data file that the next write removes.
pub struct Cell {
    pub dir: PathBuf,
    pub durability: Durability,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Synced,
    /// A power cut may leave the value empty.
    Cached,
}

impl Cell {
    pub fn read(&self) -> io::Result<Option<Versioned<Bytes>>> {
        let mut without_data = None;
        for _ in 0..MAX_READ_TRIES {
            let names = if_present(names_in(&self.dir))?.unwrap_or_default();
            if names.is_empty() {
                return Ok(None);
            }
            // A listing that runs beside a rename may show no marker, or two.
            let markers: Vec<&str> = names.iter().filter_map(|name| name.strip_prefix(MARKER)).collect();
            let [marker] = markers[..] else { continue };
            let version = Version(marker.to_owned());
            match read_if_present(&file(&self.dir, DATA, &version))? {
                Some(value) => return Ok(Some(Versioned { version, value })),
                // Not replaced under us, but lost. The empty value is for the caller to judge.
                None if without_data.as_ref() == Some(&version) => {
                    return Ok(Some(Versioned { version, value: Bytes::new() }));
                }
                None => without_data = Some(version),
            }
        }
        Err(io::Error::other(format!("{:?} does not hold exactly one {MARKER}* file", self.dir)))
    }

    pub fn write(&self, expected: Option<&Version>, value: &[u8]) -> Result<Version, StoreError> {
        let count = expected.and_then(|version| count_of(&version.0)).unwrap_or(0).saturating_add(1);
        let version = Version(format!("{count}-{}", Uuid::new_v4().simple()));
        match expected {
            Some(expected) => self.replace(expected, &version, value)?,
            None => self.create(&version, value)?,
        }
        self.sync(&version).map_err(|cause| StoreError::Unknown(format!("cannot sync {:?}: {cause}", self.dir)))?;
        self.remove_data_before(count);
        Ok(version)
    }

    /// Makes the rename that brought in `version` durable, whoever made it.
    pub fn sync(&self, version: &Version) -> io::Result<()> {
        let created = count_of(&version.0) == Some(1);
        self.sync_dir(self.dir.parent().filter(|_| created).unwrap_or(&self.dir))
    }

    fn replace(&self, expected: &Version, version: &Version, value: &[u8]) -> Result<(), StoreError> {
        let marker = file(&self.dir, MARKER, expected);
        // The first look only spares a loser its syncs. The rename decides.
        let renamed = fs::metadata(&marker)
            .and_then(|_| self.put_data(&self.dir, version, value))
            .map_err(|cause| self.error(cause, StoreError::Failed))
            .and_then(|()| {
                fs::rename(&marker, file(&self.dir, MARKER, version))
                    .map_err(|cause| self.error(cause, StoreError::Unknown))
            });
        if matches!(renamed, Err(StoreError::Conflict | StoreError::Failed(_))) {
            let _ = fs::remove_file(file(&self.dir, DATA, version));
        }
        renamed
    }

    /// Renames a complete directory into place, which fails if one with files in it is there.
    fn create(&self, version: &Version, value: &[u8]) -> Result<(), StoreError> {
        let staging = self.dir.with_file_name(format!(".new.{}", version.0));
        let renamed = fs::create_dir(&staging)
            .and_then(|()| File::create_new(file(&staging, MARKER, version)))
            .and_then(|_| self.put_data(&staging, version, value))
            .map_err(|cause| StoreError::Failed(format!("cannot create {:?}: {cause}", self.dir)))
            .and_then(|()| fs::rename(&staging, &self.dir).map_err(|cause| self.error(cause, StoreError::Unknown)));
        if renamed.is_err() {
            let _ = fs::remove_dir_all(&staging);
        }
        renamed
    }

    fn put_data(&self, dir: &Path, version: &Version, value: &[u8]) -> io::Result<()> {
        let mut data = File::create_new(file(dir, DATA, version))?;
        data.write_all(value)?;
        if self.durability == Durability::Synced {
            data.sync_all()?;
        }
        self.sync_dir(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        match self.durability {
            Durability::Synced => sync_path(dir),
            Durability::Cached => Ok(()),
        }
    }

    /// What cannot be removed now is tried again at the next write.
    fn remove_data_before(&self, count: u64) {
        for name in names_in(&self.dir).unwrap_or_default() {
            if name.strip_prefix(DATA).and_then(count_of).is_some_and(|older| older < count) {
                let _ = fs::remove_file(self.dir.join(name));
            }
        }
    }

    fn error(&self, cause: io::Error, otherwise: fn(String) -> StoreError) -> StoreError {
        match cause.kind() {
            ErrorKind::NotFound | ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty => StoreError::Conflict,
            _ => otherwise(format!("cannot write {:?}: {cause}", self.dir)),
        }
    }
}

fn file(dir: &Path, kind: &str, version: &Version) -> PathBuf {
    dir.join(format!("{kind}{}", version.0))
}

fn count_of(version: &str) -> Option<u64> {
    version.split_once('-')?.0.parse().ok()
}

//! Small blocking file operations.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use bytes::Bytes;

/// No file of ours comes near it.
const MAX_FILE_BYTES: u64 = 2 << 20;

/// Syncs a file or a directory.
pub fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Also syncs each new directory's entry, without which a power cut could take all that is below it (rule 22).
pub fn create_dirs(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing: Vec<&Path> = dir.ancestors().take_while(|path| !path.exists()).collect();
    fs::create_dir_all(&dir)?;
    missing.into_iter().filter_map(Path::parent).try_for_each(sync_path)
}

pub fn names_in(dir: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn read_if_present(path: &Path) -> io::Result<Option<Bytes>> {
    let Some(file) = if_present(File::open(path))? else { return Ok(None) };
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(MAX_FILE_BYTES) as usize + 1);
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("{path:?} is larger than {MAX_FILE_BYTES} bytes")));
    }
    Ok(Some(bytes.into()))
}

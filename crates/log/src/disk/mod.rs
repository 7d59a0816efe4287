//! The only way from this crate to a disk.

mod os;
mod sim;

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::Path;

pub use os::OsDisk;
pub use sim::{SimDisk, SimStats};

/// A power cut keeps or loses each aligned piece of this size whole.
pub(crate) const SECTOR_BYTES: u64 = 512;

/// A filesystem. No change to a directory is durable before [`Disk::sync_dir`].
pub trait Disk: Send + Sync {
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, sorted.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// Creates a file, or empties the one that is there.
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn size_bytes(&self, path: &Path) -> io::Result<u64>;
    /// Renames within one directory, atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives a file a second name, in any directory.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// How much more the filesystem that holds `path` would take from this process.
    fn free_bytes(&self, path: &Path) -> io::Result<u64>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// A number that clients cannot guess. It comes from here so that a simulation can seed it.
    fn random(&self) -> u64;
}

/// An open file. It stays usable after it has been renamed or removed.
pub trait DiskFile: Send + Sync {
    fn size_bytes(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all of `parts`. After an error, any prefix may have been written.
    fn write_parts_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()>;
    fn set_size(&self, size_bytes: u64) -> io::Result<()>;
    /// Grows the file with zeros to at least `size_bytes`, over blocks reserved for it.
    fn allocate(&self, size_bytes: u64) -> io::Result<()>;
    /// Sends dirty pages on their way, so that several files' syncs overlap. Makes nothing durable.
    fn start_writeback(&self) -> io::Result<()>;
    /// Makes the contents and the size durable.
    fn sync(&self) -> io::Result<()>;
    /// Whether the range can be read without waiting for the disk.
    fn is_cached(&self, position: u64, size_bytes: u64) -> bool;
    /// Maps the start of the file. The caller never cuts the file below `size_bytes` while the map lives.
    fn map(&self, size_bytes: usize) -> io::Result<Box<dyn Mapping>>;
    /// The descriptor, where there is one.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// Like [`read_at`](Self::read_at), but leaves the page cache as it was. May end read-ahead on this descriptor.
    fn read_once_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_at(position, buffer)
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_parts_at(position, &mut [IoSlice::new(bytes)])
    }
}

/// A read-only map of a file.
pub trait Mapping: Send + Sync {
    fn bytes(&self) -> &[u8];
    /// Whether every byte can be read without waiting for the disk.
    fn is_resident(&self) -> bool;
}

impl Mapping for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn is_resident(&self) -> bool {
        true
    }
}

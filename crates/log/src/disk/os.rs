//! The real disk.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use memmap2::{Mmap, MmapOptions};
use rustix::io::Errno;

use super::{Disk, DiskFile, Mapping};

/// `IOV_MAX`.
const MAX_PARTS: usize = 1024;
/// With fewer files left to make, the filesystem counts as full.
const MIN_FREE_INODES: u64 = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(OsFile(File::options().read(true).write(true).create(true).truncate(true).open(path)?)))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(OsFile(File::options().read(true).write(true).open(path)?)))
    }

    fn size_bytes(&self, path: &Path) -> io::Result<u64> {
        Ok(fs::metadata(path)?.len())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(path)?;
        // A total of 0 means that there is no limit, or that it is not known.
        if stats.f_files > 0 && stats.f_favail < MIN_FREE_INODES {
            return Ok(0);
        }
        Ok(if stats.f_blocks == 0 { u64::MAX } else { stats.f_bavail.saturating_mul(stats.f_frsize) })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn random(&self) -> u64 {
        RandomState::new().hash_one(())
    }
}

struct OsFile(File);

impl DiskFile for OsFile {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(buffer, position)
    }

    #[cfg(target_os = "linux")]
    fn read_once_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        use rustix::fs::{Advice, fadvise};
        let size_bytes = buffer.len() as u64;
        if self.is_cached(position, size_bytes) {
            return self.read_at(position, buffer);
        }
        // Pages that were read ahead would pass for someone else's at the next call. Both are only advice.
        let _ = fadvise(&self.0, 0, None, Advice::Random);
        let read = self.read_at(position, buffer);
        let skew = position % rustix::param::page_size() as u64;
        let _ = fadvise(&self.0, position - skew, std::num::NonZeroU64::new(skew + size_bytes), Advice::DontNeed);
        read
    }

    fn write_parts_at(&self, mut position: u64, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            match rustix::io::pwritev(&self.0, &parts[..parts.len().min(MAX_PARTS)], position) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    position += written as u64;
                    IoSlice::advance_slices(&mut parts, written);
                }
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn set_size(&self, size_bytes: u64) -> io::Result<()> {
        self.0.set_len(size_bytes)
    }

    fn allocate(&self, size_bytes: u64) -> io::Result<()> {
        match rustix::io::retry_on_intr(|| {
            rustix::fs::fallocate(&self.0, rustix::fs::FallocateFlags::empty(), 0, size_bytes)
        }) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => {}
            other => return Ok(other?),
        }
        let zeros = vec![0; 1 << 20];
        for position in (self.size_bytes()?..size_bytes).step_by(zeros.len()) {
            self.write_at(position, &zeros[..zeros.len().min((size_bytes - position) as usize)])?;
        }
        Ok(())
    }

    fn start_writeback(&self) -> io::Result<()> {
        platform::start_writeback(&self.0)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn is_cached(&self, position: u64, size_bytes: u64) -> bool {
        if size_bytes == 0 || platform::is_known_cached(&self.0, position, size_bytes) {
            return true;
        }
        let skew = position % rustix::param::page_size() as u64;
        // SAFETY: the map is only asked which of its pages are in memory; it is never read.
        let map = unsafe { MmapOptions::new().offset(position - skew).len((skew + size_bytes) as usize).map(&self.0) };
        map.is_ok_and(|map| map.is_resident())
    }

    fn map(&self, size_bytes: usize) -> io::Result<Box<dyn Mapping>> {
        if self.size_bytes()? < size_bytes as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // SAFETY: the range exists, and only indexes are mapped: they grow or are replaced, but never change in place.
        Ok(Box::new(unsafe { MmapOptions::new().len(size_bytes).map(&self.0) }?))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }
}

impl Mapping for Mmap {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn is_resident(&self) -> bool {
        let mut pages = vec![0u8; self.len().div_ceil(rustix::param::page_size())];
        // SAFETY: the address and length are those of a live map, and `pages` has a byte for each of its pages.
        let status = unsafe { libc::mincore(self.as_ptr().cast_mut().cast(), self.len(), pages.as_mut_ptr().cast()) };
        status == 0 && pages.iter().all(|page| page & 1 == 1)
    }
}

#[cfg(target_os = "linux")]
mod platform {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::sync::atomic::{AtomicBool, Ordering};

    use rustix::io::{ReadWriteFlags, preadv2};

    /// The same on x86-64 and arm64. The libc crate does not name it yet.
    const SYS_CACHESTAT: libc::c_long = 451;

    pub fn start_writeback(file: &File) -> io::Result<()> {
        // SAFETY: takes a descriptor that is open, and no pointers.
        if unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) } == 0 {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        // Only a call that was not made is harmless. Any other error, ENOSPC too, may have cost dirty pages.
        match error.raw_os_error() {
            Some(libc::ENOSYS | libc::EOPNOTSUPP | libc::EINVAL | libc::ESPIPE | libc::EPERM | libc::EINTR) => Ok(()),
            _ => Err(error),
        }
    }

    /// Cheaper than a map, where the kernel has `cachestat` (6.5). "No" proves nothing: overlayfs always says so.
    pub fn is_known_cached(file: &File, position: u64, size_bytes: u64) -> bool {
        static MISSING: AtomicBool = AtomicBool::new(false);
        if MISSING.load(Ordering::Relaxed) {
            return false;
        }
        let range = [position, size_bytes];
        let mut counts = [0u64; 5];
        // SAFETY: the arrays have the layouts of `struct cachestat_range` and `struct cachestat`, and outlive the call.
        if unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0) } != 0 {
            MISSING.store(true, Ordering::Relaxed);
            return false;
        }
        let page_bytes = rustix::param::page_size() as u64;
        counts[0] >= (position + size_bytes).div_ceil(page_bytes) - position / page_bytes
            && has_arrived(file, position + size_bytes - 1)
    }

    /// `cachestat` also counts the pages that read-ahead is still waiting for.
    fn has_arrived(file: &File, position: u64) -> bool {
        preadv2(file, &mut [io::IoSliceMut::new(&mut [0])], position, ReadWriteFlags::NOWAIT).is_ok()
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::fs::File;

    pub fn start_writeback(_: &File) -> std::io::Result<()> {
        Ok(())
    }

    pub fn is_known_cached(_: &File, _: u64, _: u64) -> bool {
        false
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::fs::{Advice, fadvise};

    use super::*;

    #[test]
    fn a_page_that_is_still_on_its_way_is_not_cached() {
        let dir = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let file = OsDisk.create(&dir.path().join("file")).unwrap();
        file.write_at(0, &vec![1; 128 << 10]).unwrap();
        file.sync().unwrap();
        let (descriptor, first_page) = (file.descriptor().unwrap(), file.map(1).unwrap());
        for _ in 0..50 {
            fadvise(descriptor, 0, None, Advice::DontNeed).unwrap();
            fadvise(descriptor, 0, None, Advice::WillNeed).unwrap();
            assert!(!file.is_cached(0, 1) || first_page.is_resident());
            file.read_at(0, &mut vec![0; 128 << 10]).unwrap();
        }
    }
}

//! A disk in memory that fails on request. One seed and one sequence of calls give one history.

mod tree;

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Component, Path};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use self::tree::{Change, Dir, File, Node};
use super::{Disk, DiskFile, Mapping};

/// Counts of calls since the disk was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SimStats {
    /// Calls that change or sync something: the unit of [`SimDisk::halt_after`].
    pub steps: u64,
    pub writes: u64,
    pub written_bytes: u64,
    /// Of files and of directories.
    pub syncs: u64,
    pub reads: u64,
    pub read_bytes: u64,
    /// Files that are open now.
    pub open_files: u64,
}

/// A handle on a simulated disk; clones share it. It starts with an empty root directory.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

struct Machine {
    root: Node,
    rng: fastrand::Rng,
    /// Counts crashes. Files that were opened before the last one are dead.
    life: u64,
    halted: bool,
    steps_until_halt: Option<u64>,
    syncs_until_failure: Option<u64>,
    capacity_bytes: Option<u64>,
    stats: SimStats,
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            root: Node::Dir(Arc::default()),
            rng: fastrand::Rng::with_seed(seed),
            life: 0,
            halted: false,
            steps_until_halt: None,
            syncs_until_failure: None,
            capacity_bytes: None,
            stats: SimStats::default(),
        })))
    }

    /// The process dies and the page cache lives on. Open files stop working, and planned faults are called off.
    pub fn crash_process(&self) {
        let mut machine = self.0.lock();
        machine.life += 1;
        machine.halted = false;
        machine.steps_until_halt = None;
        machine.syncs_until_failure = None;
    }

    /// A crash in which unsynced writes and directory changes are also dropped, torn at sectors or reordered.
    pub fn cut_power(&self) {
        self.crash_process();
        let Machine { root, rng, .. } = &mut *self.0.lock();
        root.cut_power(rng);
    }

    /// Lets `steps` more changes or syncs through. From then on every call fails, until a crash or a power cut.
    pub fn halt_after(&self, steps: u64) {
        self.0.lock().steps_until_halt = Some(steps);
    }

    /// Calls off a planned halt, and returns the steps that were left.
    pub fn cancel_halt(&self) -> Option<u64> {
        self.0.lock().steps_until_halt.take()
    }

    pub fn is_halted(&self) -> bool {
        self.0.lock().halted
    }

    /// Lets `syncs` more syncs through and fails the next. Its writes stay readable, but no later sync stores them.
    pub fn fail_sync_after(&self, syncs: u64) {
        self.0.lock().syncs_until_failure = Some(syncs);
    }

    /// Limits the sum of all file sizes. A write that passes the limit is cut short and fails with `StorageFull`.
    pub fn set_capacity(&self, capacity_bytes: Option<u64>) {
        self.0.lock().capacity_bytes = capacity_bytes;
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// Makes each file count as not cached, until it is next read.
    pub fn evict_cache(&self) {
        self.0.lock().root.for_each_file(&mut |file| file.evicted = true);
    }

    /// Inverts one stored byte.
    pub fn corrupt(&self, path: &Path, position: u64) -> io::Result<()> {
        let file = self.0.lock().file(path)?;
        let File { cached, durable, .. } = &mut *file.lock();
        if position >= cached.size_bytes {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        for image in [cached, durable].into_iter().filter(|image| position < image.size_bytes) {
            let mut byte = [0];
            image.read(position, &mut byte);
            image.write(position, &[!byte[0]]);
        }
        Ok(())
    }

    pub fn stats(&self) -> SimStats {
        self.0.lock().stats
    }

    fn running(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.0.lock();
        if machine.halted { Err(halted()) } else { Ok(machine) }
    }

    fn step(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.running()?;
        machine.step()?;
        Ok(machine)
    }

    fn handle(&self, machine: &mut Machine, file: Arc<Mutex<File>>) -> Box<dyn DiskFile> {
        machine.stats.open_files += 1;
        Box::new(SimFile { disk: self.clone(), life: machine.life, file })
    }
}

fn halted() -> io::Error {
    io::Error::other("the simulated machine has stopped")
}

/// Counts down, and says when the count has run out.
fn expires(countdown: &mut Option<u64>) -> bool {
    let expired = *countdown == Some(0);
    *countdown = countdown.and_then(|left| left.checked_sub(1));
    expired
}

impl Machine {
    fn step(&mut self) -> io::Result<()> {
        self.halted = expires(&mut self.steps_until_halt);
        self.stats.steps += 1;
        if self.halted { Err(halted()) } else { Ok(()) }
    }

    fn sync(&mut self) -> io::Result<()> {
        self.stats.syncs += 1;
        if expires(&mut self.syncs_until_failure) {
            // As on a thin volume, where space runs out only at write-back.
            let kind = if self.stats.syncs.is_multiple_of(2) { ErrorKind::StorageFull } else { ErrorKind::Other };
            return Err(io::Error::new(kind, "simulated sync failure"));
        }
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        let mut used_bytes = 0;
        self.root.for_each_file(&mut |file| used_bytes += file.cached.size_bytes);
        used_bytes
    }

    fn free_bytes(&self) -> u64 {
        self.capacity_bytes.map_or(u64::MAX / 2, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    fn node(&self, path: &Path) -> io::Result<Node> {
        let mut names = path.components().filter(|component| matches!(component, Component::Normal(_)));
        names.try_fold(self.root.clone(), |node, name| match node {
            Node::Dir(dir) => {
                dir.lock().entries.get(&*name.as_os_str().to_string_lossy()).cloned().ok_or(ErrorKind::NotFound.into())
            }
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        })
    }

    fn dir(&self, path: &Path) -> io::Result<Arc<Mutex<Dir>>> {
        match self.node(path)? {
            Node::Dir(dir) => Ok(dir),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn file(&self, path: &Path) -> io::Result<Arc<Mutex<File>>> {
        match self.node(path)? {
            Node::File(file) => Ok(file),
            Node::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    /// Changes names in the directory that holds the first of them.
    fn relink(&self, changes: &[(&Path, Option<Node>)]) -> io::Result<()> {
        let parent = changes[0].0.parent().ok_or(ErrorKind::InvalidInput)?;
        let named = changes.iter().map(|(path, node)| match path.file_name() {
            Some(name) if path.parent() == Some(parent) => Ok((name.to_string_lossy().into_owned(), node.clone())),
            _ => Err(ErrorKind::InvalidInput),
        });
        self.dir(parent)?.lock().relink(named.collect::<Result<_, _>>()?);
        Ok(())
    }
}

impl Disk for SimDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let machine = self.step()?;
        if machine.node(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        machine.relink(&[(path, Some(Node::Dir(Arc::default())))])
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let machine = self.step()?;
        if !machine.dir(path)?.lock().entries.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        machine.relink(&[(path, None)])
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Ok(self.running()?.dir(path)?.lock().entries.keys().cloned().collect())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.step()?;
        let dir = machine.dir(path)?;
        machine.sync()?;
        dir.lock().sync();
        Ok(())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let mut machine = self.step()?;
        let file = match machine.file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let file = Arc::<Mutex<File>>::default();
                machine.relink(&[(path, Some(Node::File(file.clone())))])?;
                file
            }
            found => found.inspect(|file| file.lock().change(Change::Resize(0)))?,
        };
        Ok(self.handle(&mut machine, file))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let mut machine = self.running()?;
        let file = machine.file(path)?;
        Ok(self.handle(&mut machine, file))
    }

    fn size_bytes(&self, path: &Path) -> io::Result<u64> {
        Ok(self.running()?.file(path)?.lock().cached.size_bytes)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let machine = self.step()?;
        if machine.dir(to).is_ok_and(|dir| !dir.lock().entries.is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        machine.relink(&[(from, None), (to, Some(machine.node(from)?))])
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let machine = self.step()?;
        machine.relink(&[(to, Some(Node::File(machine.file(from)?)))])
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(self.running()?.free_bytes())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let machine = self.step()?;
        machine.file(path)?;
        machine.relink(&[(path, None)])
    }

    fn random(&self) -> u64 {
        self.0.lock().rng.u64(..)
    }
}

struct SimFile {
    disk: SimDisk,
    life: u64,
    file: Arc<Mutex<File>>,
}

impl SimFile {
    fn running(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.disk.running()?;
        if machine.life == self.life { Ok(machine) } else { Err(halted()) }
    }

    fn step(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.running()?;
        machine.step()?;
        Ok(machine)
    }

    fn max_size_bytes(&self, machine: &Machine) -> u64 {
        let free_bytes = machine.free_bytes();
        self.file.lock().cached.size_bytes + free_bytes
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.disk.0.lock().stats.open_files -= 1;
    }
}

impl DiskFile for SimFile {
    fn size_bytes(&self) -> io::Result<u64> {
        let _machine = self.running()?;
        Ok(self.file.lock().cached.size_bytes)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut machine = self.running()?;
        let mut file = self.file.lock();
        if position + buffer.len() as u64 > file.cached.size_bytes {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        machine.stats.reads += 1;
        machine.stats.read_bytes += buffer.len() as u64;
        file.evicted = false;
        file.cached.read(position, buffer);
        Ok(())
    }

    fn write_parts_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let mut machine = self.step()?;
        let mut bytes = Vec::new();
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        let wanted_bytes = bytes.len();
        bytes.truncate(self.max_size_bytes(&machine).saturating_sub(position) as usize);
        let result = if bytes.len() == wanted_bytes { Ok(()) } else { Err(ErrorKind::StorageFull.into()) };
        machine.stats.writes += 1;
        machine.stats.written_bytes += bytes.len() as u64;
        if !bytes.is_empty() {
            self.file.lock().change(Change::Write { position, bytes });
        }
        result
    }

    fn set_size(&self, size_bytes: u64) -> io::Result<()> {
        let _machine = self.step()?;
        self.file.lock().change(Change::Resize(size_bytes));
        Ok(())
    }

    fn allocate(&self, size_bytes: u64) -> io::Result<()> {
        let machine = self.step()?;
        if size_bytes > self.max_size_bytes(&machine) {
            return Err(ErrorKind::StorageFull.into());
        }
        let mut file = self.file.lock();
        if size_bytes > file.cached.size_bytes {
            file.change(Change::Resize(size_bytes));
        }
        Ok(())
    }

    fn start_writeback(&self) -> io::Result<()> {
        self.running().map(drop)
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.step()?;
        let mut file = self.file.lock();
        machine.sync().inspect(|()| file.sync()).inspect_err(|_| file.fail_sync())
    }

    fn is_cached(&self, _: u64, _: u64) -> bool {
        !self.file.lock().evicted
    }

    fn map(&self, size_bytes: usize) -> io::Result<Box<dyn Mapping>> {
        let mut bytes = vec![0; size_bytes];
        self.read_at(0, &mut bytes)?;
        Ok(Box::new(bytes))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

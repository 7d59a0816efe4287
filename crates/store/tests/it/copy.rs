use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use taffrail_store::{
    Bundle, ChunkName, DirCopy, Elector, Halt, LeaseName, LocalCopy, MemoryCopy, Metadata, read_copy,
};
use tokio::time::{sleep, timeout};

use crate::support::*;

fn bundle(head: &'static str, snapshot: u64) -> Bundle {
    Bundle { head: head.into(), chunks: [(ChunkName { sequence: snapshot, nonce: 1 }, "chunk".into())].into() }
}

async fn reopened(dir: &Path) -> Option<Bundle> {
    DirCopy::open(dir).unwrap().load().await.unwrap()
}

fn flip_byte(path: &Path, position: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[position] ^= 0x40;
    fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn a_copy_writes_each_chunk_once_and_keeps_two_snapshots() {
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(reopened(dir.path()).await, None);
    let copy = DirCopy::open(dir.path()).unwrap();
    let inode = |snapshot| Some(fs::metadata(dir.path().join(format!("{snapshot}-0000000000000001"))).ok()?.ino());

    copy.save(&bundle("a rather long head", 1)).await.unwrap();
    let first = inode(1).unwrap();
    for (head, snapshot) in [("second", 1), ("third", 2)] {
        copy.save(&bundle(head, snapshot)).await.unwrap();
        assert_eq!(reopened(dir.path()).await, Some(bundle(head, snapshot)));
        assert_eq!(inode(1), Some(first));
    }
    copy.save(&bundle("fourth", 3)).await.unwrap();
    assert_eq!([1, 2, 3].map(|snapshot| inode(snapshot).is_some()), [false, true, true]);
}

#[tokio::test]
async fn a_torn_save_leaves_the_one_before() {
    let dir = tempfile::tempdir().unwrap();
    let copy = DirCopy::open(dir.path()).unwrap();
    copy.save(&bundle("first", 1)).await.unwrap();
    copy.save(&bundle("second", 2)).await.unwrap();
    flip_byte(&dir.path().join("head.1"), 20);
    assert_eq!(reopened(dir.path()).await, Some(bundle("first", 1)));

    // The next save goes over the torn file, not the good one.
    DirCopy::open(dir.path()).unwrap().save(&bundle("third", 2)).await.unwrap();
    flip_byte(&dir.path().join("head.0"), 20);
    assert_eq!(reopened(dir.path()).await, Some(bundle("third", 2)));

    flip_byte(&dir.path().join("head.1"), 20);
    assert!(DirCopy::open(dir.path()).err().unwrap().to_string().contains("both head files"));
}

#[tokio::test]
async fn a_copy_from_a_later_build_is_not_taken_for_a_torn_one() {
    let dir = tempfile::tempdir().unwrap();
    DirCopy::open(dir.path()).unwrap().save(&bundle("first", 1)).await.unwrap();
    flip_byte(&dir.path().join("head.0"), 5);
    assert!(DirCopy::open(dir.path()).err().unwrap().to_string().contains("format version 65"));
}

#[tokio::test]
async fn the_copy_holds_the_image_and_reports_damage() {
    let (dir, store) = (tempfile::tempdir().unwrap(), founded().await);
    let open = || Arc::new(DirCopy::open(dir.path()).unwrap());
    let metadata = Metadata::start(store.clone(), options("a", Some(open()))).await.unwrap();
    commit(&metadata, noise(1, 40_000)).await;
    let image = metadata.propose(add(1)).await.unwrap();
    assert_eq!(read_copy(&*open()).await.unwrap().as_ref(), Some(&*image));

    let chunk = *Bundle::decode(metadata.bundle()).unwrap().chunks.keys().next().unwrap();
    flip_byte(&dir.path().join(chunk.to_string()), 100);
    let halt = Metadata::start(store, options("a", Some(open()))).await.err().unwrap();
    assert!(matches!(&halt, Halt::CopyUnreadable(cause) if cause.contains(&chunk.to_string())), "{halt}");
}

#[derive(Default)]
struct SlowDisk {
    saved: MemoryCopy,
    full: AtomicBool,
    hung: AtomicBool,
}

#[async_trait]
impl LocalCopy for SlowDisk {
    async fn load(&self) -> io::Result<Option<Bundle>> {
        self.saved.load().await
    }

    async fn save(&self, bundle: &Bundle) -> io::Result<()> {
        sleep(millis(30)).await;
        while self.hung.load(Relaxed) {
            sleep(millis(30)).await;
        }
        if self.full.load(Relaxed) { Err(io::ErrorKind::StorageFull.into()) } else { self.saved.save(bundle).await }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_published_before_it_is_saved() {
    let (store, disk) = (founded().await, Arc::new(SlowDisk::default()));
    let metadata = Metadata::start(store.clone(), options("a", Some(disk.clone()))).await.unwrap();
    let (_, other) = join(&store, "b").await;
    let theirs = other.propose(add(1)).await.unwrap();
    reaches(&metadata, theirs.sequence).await;
    assert_eq!(read_copy(&*disk).await.unwrap().as_ref(), Some(&*theirs));

    disk.full.store(true, Relaxed);
    let mut own = Box::pin(metadata.propose(add(10)));
    assert!(timeout(seconds(60), &mut own).await.is_err());
    assert_eq!(metadata.image(), theirs);

    disk.full.store(false, Relaxed);
    let image = soon(own).await.unwrap();
    assert_eq!(image.next_producer_id, 11);
    assert_eq!(read_copy(&*disk).await.unwrap().as_ref(), Some(&*image));
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_saves_fail_or_hang_gives_way_until_they_work() {
    let (store, disk) = (founded().await, Arc::new(SlowDisk::default()));
    let metadata = Metadata::start(store.clone(), options("a", Some(disk.clone()))).await.unwrap();
    let (_, other) = join(&store, "b").await;
    let is_fit = move || metadata.stalled_for() < seconds(6);
    let ailing = Elector::start_while(store.clone(), LeaseName::Controller, "a", seconds(6), is_fit);
    let leads = |elector: &Elector| *elector.is_leader().borrow();
    for fault in [&disk.full, &disk.hung] {
        until(async || leads(&ailing)).await;
        let healthy = Elector::start(store.clone(), LeaseName::Controller, "b", seconds(6));
        fault.store(true, Relaxed);
        other.propose(add(1)).await.unwrap();
        sleep(seconds(5)).await;
        assert_eq!([&ailing, &healthy].map(leads), [true, false]);
        sleep(seconds(4)).await;
        assert_eq!([&ailing, &healthy].map(leads), [false, true]);

        healthy.release().await.unwrap();
        sleep(seconds(60)).await;
        assert!(!leads(&ailing));
        fault.store(false, Relaxed);
    }
}

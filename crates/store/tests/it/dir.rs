use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use taffrail_store::{DirStore, Halt, Lease, LeaseName, Store, StoreError, create_head};

use crate::support::*;

const CHILD_STORE: &str = "TAFFRAIL_TEST_CHILD_STORE";

fn refusal(dir: &Path) -> String {
    DirStore::open(dir).err().expect("it was opened").to_string()
}

#[test]
fn a_foreign_directory_is_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("notes.txt"), "mine").unwrap();
    assert_eq!(refusal(dir.path()), format!("{:?} is not empty and is not a Taffrail store", dir.path()));
    assert!(refusal(&dir.path().join("notes.txt")).starts_with("cannot open"));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);

    fs::write(dir.path().join("taffrail-store.v2"), "").unwrap();
    assert!(refusal(dir.path()).contains("version \"2\""));
}

#[test]
fn many_may_open_a_new_volume_at_once() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("lost+found")).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| DirStore::open(dir.path()).unwrap());
        }
    });
}

#[tokio::test]
async fn a_lease_name_is_never_a_path() {
    let dir = tempfile::tempdir().unwrap();
    let store = DirStore::open(dir.path()).unwrap();
    let written = store.write_lease(&LeaseName::Named("a/b".into()), None, &Lease::default()).await;
    assert_eq!(written, Err(StoreError::Failed("\"a/b\" is not a legal Lease name".into())));
}

#[tokio::test]
async fn a_lease_torn_by_a_power_cut_can_be_taken() {
    let dir = tempfile::tempdir().unwrap();
    let store = DirStore::open(dir.path()).unwrap();
    let lease = Lease { holder: Some("a".into()), renewals: 1, ..Lease::default() };
    let mut version = store.write_lease(&LeaseName::Controller, None, &lease).await.unwrap();
    for tear in [|path: &Path| fs::write(path, ""), |path: &Path| fs::remove_file(path)] {
        tear(&dir.path().join(format!("leases/controller/data.{}", version.0))).unwrap();
        let torn = store.get_lease(&LeaseName::Controller).await.unwrap().unwrap();
        assert_eq!(torn.value, Lease::default());
        version = store.write_lease(&LeaseName::Controller, Some(&torn.version), &lease).await.unwrap();
    }
}

#[tokio::test]
async fn a_removed_head_halts_its_users() {
    let dir = tempfile::tempdir().unwrap();
    let store = Arc::new(DirStore::open(dir.path()).unwrap());
    create_head(&*store, "founder", CLUSTER, Vec::new()).await.unwrap();
    let metadata = start(store, "a").await;
    fs::remove_dir_all(dir.path().join("head")).unwrap();
    assert_eq!(soon(metadata.halted()).await, Halt::HeadMissing { cluster: CLUSTER });
    assert!(!dir.path().join("head").exists());
}

#[tokio::test]
async fn a_watch_is_woken_by_the_filesystem() {
    let dir = tempfile::tempdir().unwrap();
    let store = DirStore::open(dir.path()).unwrap();
    let mut watch = store.watch_head();
    // A running blocking task keeps the paused clock still, so no poll can come to the rescue.
    tokio::time::pause();
    let (done, finished) = std::sync::mpsc::channel::<()>();
    let clock_stop = tokio::task::spawn_blocking(move || finished.recv_timeout(DEADLINE));
    let mut version = None;
    for sequence in 0..20 {
        let (watched, written) = tokio::join!(watch.next(), store.write_head(version.as_ref(), sequence, "x".into()));
        version = Some(written.unwrap());
        assert_eq!(watched.unwrap().map(|head| head.version), version);
    }
    let _ = done.send(());
    assert_eq!(clock_stop.await.unwrap(), Ok(()));
}

/// The head is two counters. Adds one to that of `process`, and writes a Lease that both processes share.
async fn count(store: &DirStore, process: usize) -> [u64; 2] {
    loop {
        let lease = store.get_lease(&LeaseName::Controller).await.unwrap().map(|lease| lease.version);
        match store.write_lease(&LeaseName::Controller, lease.as_ref(), &Lease::default()).await {
            Err(StoreError::Conflict) => continue,
            written => written.unwrap(),
        };
        let head = store.read_head().await.unwrap().unwrap();
        let mut counts: [u64; 2] = serde_json::from_slice(&head.value).unwrap();
        counts[process] += 1;
        match store.write_head(Some(&head.version), 0, serde_json::to_vec(&counts).unwrap().into()).await {
            Err(StoreError::Conflict) => {}
            written => return written.map(|_| counts).unwrap(),
        }
    }
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[tokio::test]
async fn a_frozen_process_blocks_nobody_and_undoes_nothing() {
    // This test runs itself as the other process.
    if let Some(dir) = std::env::var_os(CHILD_STORE) {
        let (store, started) = (DirStore::open(dir).unwrap(), Instant::now());
        for expected in (1..).take_while(|_| started.elapsed() < DEADLINE) {
            assert_eq!(count(&store, 1).await[1], expected);
        }
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let store = DirStore::open(dir.path()).unwrap();
    store.write_head(None, 0, "[0,0]".into()).await.unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "dir::a_frozen_process_blocks_nobody_and_undoes_nothing"]).stdout(Stdio::null());
    let child = KilledOnDrop(command.env(CHILD_STORE, dir.path()).spawn().unwrap());
    let pid = Pid::from_child(&child.0);

    let mut own = 0;
    for _ in 0..20 {
        let before = store.read_head().await.unwrap();
        until(async || store.read_head().await.unwrap() != before).await;
        kill_process(pid, Signal::STOP).unwrap();
        assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
        for _ in 0..3 {
            own += 1;
            assert_eq!(soon(count(&store, 0)).await[0], own);
        }
        kill_process(pid, Signal::CONT).unwrap();
    }

    // What a killed writer leaves behind goes with the next writes.
    drop(child);
    for more in 1..=2 {
        assert_eq!(count(&store, 0).await[0], own + more);
    }
    assert_eq!(fs::read_dir(dir.path().join("head")).unwrap().count(), 2);
}

//! The local copy on a real filesystem that has no room left.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use taffrail_store::{Bundle, ChunkName, DirCopy, LocalCopy, Reserve};

/// A tmpfs of 8 MiB. It lives in the namespaces of a process that ends when its stdin closes.
struct SmallVolume {
    holder: Child,
    path: PathBuf,
    _mount_point: tempfile::TempDir,
}

impl SmallVolume {
    fn new() -> Self {
        let mount_point = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o size=8m tmpfs "$0" && echo mounted && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(mount_point.path());
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert_eq!(said.map(Result::unwrap).as_deref(), Some("mounted"), "this test needs user namespaces");
        let path = format!("/proc/{}/root{}", holder.id(), mount_point.path().display()).into();
        Self { holder, path, _mount_point: mount_point }
    }

    /// Takes every free block, as busy logs would.
    fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.path.join("logs")).unwrap();
        let error = std::iter::repeat_with(|| file.write_all(&[1; 4096])).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }
}

impl Drop for SmallVolume {
    fn drop(&mut self) {
        drop(self.holder.stdin.take());
        self.holder.wait().unwrap();
    }
}

fn snapshot(sequence: u64, chunks: u64) -> Bundle {
    let chunk = |nonce| (ChunkName { sequence, nonce }, vec![sequence as u8; 200 << 10].into());
    Bundle { head: sequence.to_string().into(), chunks: (0..chunks).map(chunk).collect() }
}

#[tokio::test]
async fn snapshots_and_restarts_go_on_while_the_logs_take_all_free_space() {
    let volume = SmallVolume::new();
    let dir = volume.path.join("metadata");
    let reserved = || fs::metadata(dir.join("reserve")).unwrap().len();
    DirCopy::open(&dir).unwrap().save(&snapshot(1, 3)).await.unwrap();
    let whole = reserved();

    for sequence in 2..30 {
        volume.fill();
        DirCopy::open(&dir).unwrap().save(&snapshot(sequence, 3)).await.unwrap();
        volume.fill();
        assert_eq!(DirCopy::open(&dir).unwrap().load().await.unwrap(), Some(snapshot(sequence, 3)));
    }
    Reserve::in_dir(&dir).spend_on(0, || fs::write(volume.path.join("small"), "{}")).unwrap();

    // What not even the reserve has room for fails, and harms neither the copy nor the next save.
    let copy = DirCopy::open(&dir).unwrap();
    assert_eq!(copy.save(&snapshot(30, 30)).await.unwrap_err().kind(), ErrorKind::StorageFull);
    volume.fill();
    assert_eq!(copy.load().await.unwrap(), Some(snapshot(29, 3)));
    copy.save(&snapshot(31, 3)).await.unwrap();

    assert!(reserved() < whole);
    fs::remove_file(volume.path.join("logs")).unwrap();
    copy.save(&snapshot(31, 3)).await.unwrap();
    assert_eq!(reserved(), whole);
}

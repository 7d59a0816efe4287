//! Starts Taffrail's processes. None outlives the benchmark.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::client::PATIENCE;

const LOG_TAIL_LINES: usize = 10;

pub struct Launcher {
    program: PathBuf,
    settings: Vec<String>,
    scratch: PathBuf,
}

pub struct Launched {
    /// Separated by commas.
    pub addresses: String,
    child: Child,
    log: PathBuf,
}

impl Launcher {
    pub fn new(program: PathBuf, settings: Vec<String>, scratch: &Path) -> Self {
        Self { program, settings, scratch: scratch.to_owned() }
    }

    pub fn serve(&self, brokers: usize) -> Result<Vec<Launched>> {
        let start = |id| {
            let home = self.scratch.join(format!("broker-{id}"));
            let mut command = Command::new(&self.program);
            command.args(["serve", "--id", &format!("{id}"), "--listen", "127.0.0.1:0"]);
            command.arg("--data").arg(home.join("data")).arg("--store").arg(self.scratch.join("store"));
            self.start(command, &home, format!("Broker {id} is listening on "))
        };
        (0..brokers).map(start).collect()
    }

    /// A new cluster each `round`.
    pub fn dev(&self, round: usize) -> Result<Launched> {
        let home = self.scratch.join(format!("dev-{round}"));
        let mut command = Command::new(&self.program);
        command.args(["dev", "--port", "0", "--dir"]).arg(home.join("data"));
        self.start(command, &home, "Bootstrap servers: ".to_owned())
    }

    /// Returns once the process has printed its addresses after `announcement`.
    fn start(&self, mut command: Command, home: &Path, announcement: String) -> Result<Launched> {
        fs::create_dir_all(home)?;
        let log = home.join("stderr");
        command.args(self.settings.iter().flat_map(|setting| ["--set", setting]));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        // SAFETY: the closure makes one system call. It takes no lock and allocates nothing.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let child = command.spawn().with_context(|| format!("cannot start {}", self.program.display()))?;
        let mut launched = Launched { addresses: String::new(), child, log };

        let stdout = launched.child.stdout.take().context("the broker has no stdout")?;
        let (sender, announced) = mpsc::sync_channel(1);
        // Reads to the end, since a closed pipe would fail the process's later lines.
        thread::spawn(move || {
            for line in BufReader::new(stdout).lines().map_while(Result::ok) {
                if let Some(addresses) = line.strip_prefix(&announcement) {
                    let _ = sender.try_send(addresses.to_owned());
                }
            }
        });
        let addresses = announced.recv_timeout(PATIENCE).ok();
        launched.addresses = addresses.with_context(|| format!("the broker did not start: {}", launched.log_tail()))?;
        Ok(launched)
    }
}

impl Launched {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log_tail(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        // Either call fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

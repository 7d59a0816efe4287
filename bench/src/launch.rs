//! Starts Taffrail's processes. None outlives the benchmark.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::client::PATIENCE;

const BROKERS: usize = 3;
const LOG_TAIL_LINES: usize = 10;

#[derive(Clone)]
pub struct Launcher {
    program: PathBuf,
    settings: Vec<String>,
    pub scratch: PathBuf,
}

pub struct Launched {
    /// Separated by commas.
    pub addresses: String,
    announced: mpsc::Receiver<String>,
    child: Child,
    log: PathBuf,
}

impl Launcher {
    pub fn new(program: PathBuf, settings: Vec<String>, scratch: &Path) -> Self {
        Self { program, settings, scratch: scratch.to_owned() }
    }

    /// For a cluster apart, in `scratch`.
    pub fn apart(&self, scratch: &Path, settings: &[String]) -> Self {
        Self::new(self.program.clone(), [&self.settings, settings].concat(), scratch)
    }

    pub fn serve(&self) -> Result<Vec<Launched>> {
        self.serve_at(&["127.0.0.1:0"; BROKERS])
    }

    /// Stops them all cleanly, and starts them again on the same ports.
    pub fn restart(&self, brokers: &mut Vec<Launched>) -> Result<()> {
        brokers.iter().try_for_each(|broker| kill_process(Pid::from_child(&broker.child), Signal::TERM))?;
        for broker in brokers.iter_mut() {
            ensure!(broker.child.wait()?.success(), "a broker did not stop cleanly: {}", broker.log_tail());
        }
        *brokers = self.serve_at(&brokers.iter().map(|broker| broker.addresses.as_str()).collect::<Vec<_>>())?;
        Ok(())
    }

    fn serve_at(&self, addresses: &[&str]) -> Result<Vec<Launched>> {
        let start = |(id, address)| {
            let home = self.scratch.join(format!("broker-{id}"));
            let mut command = Command::new(&self.program);
            command.args(["serve", "--id", &format!("{id}"), "--listen", address]);
            command.arg("--data").arg(home.join("data")).arg("--store").arg(self.scratch.join("store"));
            self.start(command, &home, format!("Broker {id} is listening on "))
        };
        let starting = addresses.iter().copied().enumerate().map(start).collect::<Result<Vec<_>>>()?;
        starting.into_iter().map(Launched::await_addresses).collect()
    }

    /// A new cluster each `round`.
    pub fn dev(&self, round: usize) -> Result<Launched> {
        let home = self.scratch.join(format!("dev-{round}"));
        let mut command = Command::new(&self.program);
        command.args(["dev", "--port", "0", "--dir"]).arg(home.join("data"));
        self.start(command, &home, "Bootstrap servers: ".to_owned())?.await_addresses()
    }

    /// The process will print its addresses after `announcement`.
    fn start(&self, mut command: Command, home: &Path, announcement: String) -> Result<Launched> {
        fs::create_dir_all(home)?;
        let log = home.join("stderr");
        command.args(self.settings.iter().flat_map(|setting| ["--set", setting]));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        // SAFETY: the closure makes one system call. It takes no lock and allocates nothing.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let child = command.spawn().with_context(|| format!("cannot start {}", self.program.display()))?;
        let (sender, announced) = mpsc::sync_channel(1);
        let mut launched = Launched { addresses: String::new(), announced, child, log };

        let stdout = launched.child.stdout.take().context("the broker has no stdout")?;
        // Reads to the end, since a closed pipe would fail the process's later lines.
        thread::spawn(move || {
            for line in BufReader::new(stdout).lines().map_while(Result::ok) {
                if let Some(addresses) = line.strip_prefix(&announcement) {
                    let _ = sender.try_send(addresses.to_owned());
                }
            }
        });
        Ok(launched)
    }
}

impl Launched {
    fn await_addresses(mut self) -> Result<Self> {
        let addresses = self.announced.recv_timeout(PATIENCE).ok();
        self.addresses = addresses.with_context(|| format!("the broker did not start: {}", self.log_tail()))?;
        Ok(self)
    }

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

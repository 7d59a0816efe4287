//! The CPU time and memory of processes and threads.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

const QUIET_WINDOW: Duration = Duration::from_millis(200);
const QUIET_CPU_S: f64 = 0.015;
const MAX_QUIET_WINDOWS: usize = 25;

pub struct Processes(Vec<u32>);

impl Processes {
    pub fn new(pids: Vec<u32>) -> Result<Self> {
        let processes = Self(pids);
        processes.cpu_s()?;
        Ok(processes)
    }

    /// User and system time of them all, in steps of a clock tick.
    pub fn cpu_s(&self) -> Result<f64> {
        let ticks = self.0.iter().map(|pid| cpu_ticks(&read(*pid, "stat")?).context("cannot parse /proc/PID/stat"));
        Ok(ticks.sum::<Result<u64>>()? as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    /// The largest value of a field of /proc/PID/status, such as `VmRSS`.
    pub fn largest_mib(&self, field: &str) -> Result<f64> {
        self.0.iter().try_fold(0.0, |largest: f64, pid| {
            let kib = status_kib(&read(*pid, "status")?, field).with_context(|| format!("process {pid} has ended"))?;
            Ok(largest.max(kib as f64 / 1024.0))
        })
    }

    /// The links under /proc to the files that they have open.
    pub fn descriptors(&self) -> Result<Vec<PathBuf>> {
        let mut links = Vec::new();
        for pid in &self.0 {
            links.extend(fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().map(|entry| entry.path()));
        }
        Ok(links)
    }

    /// Waits a few seconds at most for earlier work to end, so that it is not charged to the next row.
    pub fn await_quiet(&self) -> Result<()> {
        for _ in 0..MAX_QUIET_WINDOWS {
            let before_s = self.cpu_s()?;
            thread::sleep(QUIET_WINDOW);
            if self.cpu_s()? - before_s < QUIET_CPU_S {
                break;
            }
        }
        Ok(())
    }
}

/// The CPU time that the calling thread spends on `work`.
pub fn thread_cpu_s(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let now_s = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let before_s = now_s();
    work()?;
    Ok(now_s() - before_s)
}

fn read(pid: u32, file: &str) -> Result<String> {
    fs::read_to_string(format!("/proc/{pid}/{file}")).with_context(|| format!("there is no process {pid}"))
}

/// The sum of fields 14 and 15. Field 2 is the program's name, which may hold spaces and brackets.
fn cpu_ticks(stat: &str) -> Option<u64> {
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    Some(fields.next()?.parse::<u64>().ok()? + fields.next()?.parse::<u64>().ok()?)
}

pub fn status_kib(status: &str, field: &str) -> Option<u64> {
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_found_after_any_program_name() {
        let stat = "7 (a) b (c) S 1 7 7 0 -1 4194560 90 0 3 0 120 34 5 6 20 0 9 0 1000";
        assert_eq!(cpu_ticks(stat), Some(154));
    }

    #[test]
    fn memory_is_found_by_its_whole_name() {
        assert_eq!(status_kib("VmRSSx:\t1 kB\nVmRSS:\t   2048 kB\n", "VmRSS"), Some(2048));
    }
}

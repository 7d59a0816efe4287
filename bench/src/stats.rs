use std::time::{Duration, Instant};

use anyhow::Result;

/// The durations of one operation. There is at least one.
pub struct Timings(Vec<Duration>);

impl Timings {
    /// Repeats `operation` for `duration`, and at most `max_rounds` times.
    pub fn of(duration: Duration, max_rounds: usize, mut operation: impl FnMut(usize) -> Result<()>) -> Result<Self> {
        let (mut timings, end) = (Vec::new(), Instant::now() + duration);
        loop {
            let start = Instant::now();
            operation(timings.len())?;
            timings.push(start.elapsed());
            if timings.len() >= max_rounds || Instant::now() >= end {
                timings.sort_unstable();
                return Ok(Self(timings));
            }
        }
    }

    /// Starts `operation` every `interval`, and counts from when it was due: a stall delays the ones behind it too.
    pub fn paced(duration: Duration, interval: Duration, mut operation: impl FnMut() -> Result<()>) -> Result<Self> {
        let (mut timings, start) = (Vec::new(), Instant::now());
        for round in 0..=duration.div_duration_f64(interval) as u32 {
            let due = start + interval * round;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            operation()?;
            timings.push(due.elapsed());
        }
        Ok(Self::merged([Self(timings)]))
    }

    pub fn merged(all: impl IntoIterator<Item = Self>) -> Self {
        let mut timings: Vec<_> = all.into_iter().flat_map(|timings| timings.0).collect();
        timings.sort_unstable();
        Self(timings)
    }

    /// By nearest rank.
    pub fn percentile_ms(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100).max(1) - 1].as_secs_f64() * 1e3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_counts_against_everything_that_was_due_during_it() {
        let mut stall = Some(Duration::from_millis(30));
        let operation = || {
            std::thread::sleep(stall.take().unwrap_or_default());
            Ok(())
        };
        let timings = Timings::paced(Duration::from_millis(10), Duration::from_millis(1), operation).unwrap();
        assert!(timings.percentile_ms(0) >= 20.0);
    }

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let timings = Timings((1..=200).map(Duration::from_secs).collect());
        assert_eq!([0, 50, 99, 100].map(|percent| timings.percentile_ms(percent)), [1e3, 100e3, 198e3, 200e3]);
    }
}

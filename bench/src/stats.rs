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

    /// By nearest rank.
    pub fn percentile_ms(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100).max(1) - 1].as_secs_f64() * 1e3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let timings = Timings((1..=200).map(Duration::from_secs).collect());
        assert_eq!([0, 50, 99, 100].map(|percent| timings.percentile_ms(percent)), [1e3, 100e3, 198e3, 200e3]);
    }
}

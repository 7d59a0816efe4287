/// A byte rate with a burst of one second. It may go into debt, so that a batch larger than the burst still passes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Throttle {
    bytes_per_second: i64,
    balance_bytes: i64,
    refilled_ms: u64,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { bytes_per_second: i64::MAX, balance_bytes: 0, refilled_ms: 0 }
    }
}

impl Throttle {
    pub fn set_rate(&mut self, bytes_per_second: i64) {
        self.bytes_per_second = bytes_per_second.max(1);
    }

    pub fn available_bytes(&mut self, now_ms: u64) -> usize {
        let elapsed_ms = i128::from(now_ms.saturating_sub(self.refilled_ms));
        let earned = elapsed_ms * i128::from(self.bytes_per_second) / 1000;
        if earned > 0 {
            self.refilled_ms = now_ms;
        }
        self.balance_bytes = (i128::from(self.balance_bytes) + earned).min(self.bytes_per_second.into()) as i64;
        self.balance_bytes.max(0) as usize
    }

    pub fn spend(&mut self, bytes: usize) {
        self.balance_bytes = self.balance_bytes.saturating_sub(bytes as i64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debt_is_paid_off_at_the_rate() {
        let mut throttle = Throttle::default();
        throttle.set_rate(1000);
        assert_eq!(throttle.available_bytes(60_000), 1000);
        throttle.spend(3000);
        assert_eq!(throttle.available_bytes(62_000), 0);
        assert_eq!(throttle.available_bytes(62_500), 500);
    }
}

//! Measures clients against their quotas, on one broker.

use std::collections::HashMap;
use std::time::Duration;

use taffrail_metadata::{Entity, Flow, Quotas, Subject};

/// What a client has not used in this long, it may use at once.
const BURST: Duration = Duration::from_secs(1);
/// Meters that owe nothing are dropped once there are this many, or twice as many as after the last time.
const MIN_SWEPT_COUNT: usize = 1024;

/// The quota that applies to a client, and with whom it shares that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Allowance {
    pub bytes_per_second: u64,
    flow: Flow,
    user: Option<String>,
    client: Option<String>,
}

impl Allowance {
    /// The most specific one, in Kafka's order.
    pub fn of(quotas: &Quotas, flow: Flow, user: &str, client: &str) -> Option<Self> {
        let levels = |name| [Subject::Named(name), Subject::Default, Subject::Absent];
        let mut entities =
            levels(user).into_iter().flat_map(|user| levels(client).map(|client| Entity { user, client }));
        entities.find_map(|entity| {
            let bytes_per_second = quotas.get(&entity, flow)?;
            let own = |subject, name: &str| (subject != Subject::Absent).then(|| name.to_owned());
            Some(Self { bytes_per_second, flow, user: own(entity.user, user), client: own(entity.client, client) })
        })
    }
}

/// A changed quota starts a new meter, so that raising one frees its clients at once.
#[derive(Default)]
pub struct Meters {
    /// When each will have earned what it has used.
    paid_at: HashMap<Allowance, Duration>,
    swept_count: usize,
}

impl Meters {
    /// Returns how long the client must now wait. `now` is from a monotonic clock.
    pub fn charge(&mut self, allowance: &Allowance, bytes: usize, now: Duration) -> Duration {
        let cost = Duration::from_secs_f64(bytes as f64 / allowance.bytes_per_second.max(1) as f64);
        if self.paid_at.len() >= MIN_SWEPT_COUNT.max(2 * self.swept_count) {
            self.paid_at.retain(|_, paid_at| *paid_at > now);
            self.swept_count = self.paid_at.len();
        }
        let paid_at = self.paid_at.get(allowance).map_or(now, |paid_at| now.max(*paid_at)).saturating_add(cost);
        self.paid_at.insert(allowance.clone(), paid_at);
        paid_at.saturating_sub(now + BURST)
    }
}

#[cfg(test)]
mod tests {
    use taffrail_metadata::{Image, Record};

    use super::*;

    fn subject(text: &str) -> Subject {
        match text {
            "" => Subject::Absent,
            "*" => Subject::Default,
            name => Subject::Named(name.into()),
        }
    }

    fn quotas(all: &[(&str, &str, u64)]) -> Quotas {
        let mut image = Image::new(Default::default());
        for &(user, client, rate) in all {
            let entity = Entity { user: subject(user), client: subject(client) };
            image.apply(&Record::SetQuota { entity, flow: Flow::Produce, rate: Some(rate) });
        }
        image.access.quotas.clone()
    }

    #[test]
    fn the_most_specific_quota_applies() {
        let order = [
            ("u", "c", 1),
            ("u", "*", 2),
            ("u", "", 3),
            ("*", "c", 4),
            ("*", "*", 5),
            ("*", "", 6),
            ("", "c", 7),
            ("", "*", 8),
        ];
        for first in 0..=order.len() {
            let quotas = quotas(&order[first..]);
            let found = Allowance::of(&quotas, Flow::Produce, "u", "c").map(|found| found.bytes_per_second);
            assert_eq!(found, order.get(first).map(|(_, _, rate)| *rate));
            assert_eq!(Allowance::of(&quotas, Flow::Fetch, "u", "c"), None);
        }
    }

    #[test]
    fn a_users_clients_share_a_meter_that_allows_one_second_at_once() {
        let (quotas, mut meters) = (quotas(&[("*", "", 1000)]), Meters::default());
        let mut wait_ms = |user, client, bytes, now_ms| {
            let allowance = Allowance::of(&quotas, Flow::Produce, user, client).unwrap();
            meters.charge(&allowance, bytes, Duration::from_millis(now_ms)).as_millis()
        };
        assert_eq!(
            [wait_ms("u", "one", 1000, 0), wait_ms("u", "two", 500, 0), wait_ms("v", "one", 500, 0)],
            [0, 500, 0]
        );
        assert_eq!([wait_ms("u", "one", 0, 400), wait_ms("u", "one", 3000, 60_000)], [100, 2000]);
    }

    #[test]
    fn clients_that_keep_changing_their_id_leave_few_meters() {
        let (quotas, mut meters) = (quotas(&[("", "*", 1000)]), Meters::default());
        for number in 0..10_000 {
            let allowance = Allowance::of(&quotas, Flow::Produce, "u", &number.to_string()).unwrap();
            meters.charge(&allowance, 10, Duration::from_millis(number));
        }
        assert!(meters.paid_at.len() <= MIN_SWEPT_COUNT);
    }
}

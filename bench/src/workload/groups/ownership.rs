//! What each member believes that it owns.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

pub struct Ownership {
    state: Mutex<State>,
    ended: Condvar,
}

struct State {
    /// By partition.
    owners: Vec<Option<usize>>,
    /// By member.
    counts: Vec<usize>,
    settled_at: Option<Instant>,
    end: Instant,
}

impl Ownership {
    pub fn new(members: usize, partitions: i32, deadline: Instant) -> Self {
        let (owners, counts) = (vec![None; partitions as usize], vec![0; members]);
        Self { state: Mutex::new(State { owners, counts, settled_at: None, end: deadline }), ended: Condvar::new() }
    }

    /// Replaces a member's partitions. Fails if another member still has one of them.
    pub fn set(&self, member: usize, partitions: &[i32]) -> Result<()> {
        let mut state = self.lock();
        state.owners.iter_mut().filter(|owner| **owner == Some(member)).for_each(|owner| *owner = None);
        for &partition in partitions {
            let owner = state.owners.get_mut(partition as usize).context("an unknown partition was assigned")?;
            if let Some(other) = owner.replace(member) {
                bail!("partition {partition} was assigned to member {member} while member {other} owned it");
            }
        }
        state.counts[member] = partitions.len();
        if state.settled_at.is_none() && state.is_settled() {
            state.end = *state.settled_at.insert(Instant::now());
            self.ended.notify_all();
        }
        Ok(())
    }

    pub fn give_up(&self) {
        self.lock().end = Instant::now();
        self.ended.notify_all();
    }

    /// Waits for `interval`, and returns whether the measurement is still going on.
    pub fn pause(&self, interval: Duration) -> bool {
        let going_on = |state: &mut State| Instant::now() < state.end;
        let waited = self.ended.wait_timeout_while(self.lock(), interval, going_on);
        going_on(&mut waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    pub fn settled_at(&self) -> Option<Instant> {
        self.lock().settled_at
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Every partition has an owner, and shares differ by one at most.
    fn is_settled(&self) -> bool {
        let share = self.owners.len() / self.counts.len();
        self.owners.iter().all(Option::is_some) && self.counts.iter().all(|count| (share..=share + 1).contains(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_settles_once_every_partition_is_owned_in_fair_shares() {
        let ownership = Ownership::new(2, 3, Instant::now() + Duration::from_secs(3600));
        for partitions in [&[0, 1, 2][..], &[0, 1]] {
            ownership.set(0, partitions).unwrap();
            assert!(ownership.settled_at().is_none() && ownership.pause(Duration::ZERO));
        }
        ownership.set(1, &[2]).unwrap();
        assert!(ownership.settled_at().is_some() && !ownership.pause(Duration::from_secs(3600)));
    }

    #[test]
    fn a_partition_with_two_owners_fails_the_row() {
        let ownership = Ownership::new(2, 3, Instant::now());
        ownership.set(0, &[0, 1]).unwrap();
        assert!(ownership.set(1, &[1, 2]).is_err());
    }
}

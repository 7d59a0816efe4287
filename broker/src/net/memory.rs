//! The memory that client connections share. Once it is spent, they stop reading. Peer sessions take none of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// What a connection holds in each lane without being charged, so that parked requests cost nobody their turn.
const ALLOWANCE_BYTES: usize = 8 << 10;
/// While others wait for memory, a connection that holds some must move this much in this time, or it is closed.
const MIN_PROGRESS_BYTES: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_millis(200);

/// Each has half of the memory, so that ordinary requests never queue behind huge ones.
#[derive(Clone, Copy)]
pub enum Lane {
    Ordinary,
    /// Requests that outgrow a receive buffer, and batches that decompress to much.
    Large,
}

pub struct Memory {
    lane_bytes: usize,
    pools: [Pool; 2],
    /// Has the connections that hold memory show that they need it.
    shortage: Notify,
}

#[derive(Default)]
struct Pool {
    used_bytes: AtomicUsize,
    /// Those who want memory, and those who only wait for an overdraft to end. In one line they could block each other.
    takers: Line,
    readers: Line,
}

#[derive(Default)]
struct Line {
    /// Held by the first in it.
    turn: tokio::sync::Mutex<()>,
    freed: Notify,
}

/// One connection's share.
pub struct Account {
    memory: Arc<Memory>,
    balances: Mutex<[Balance; 2]>,
}

#[derive(Clone, Copy, Default)]
struct Balance {
    held_bytes: usize,
    /// How often it has gone beyond the allowance.
    spells: u64,
}

/// Gives its bytes back when dropped.
pub struct Held<'a> {
    account: &'a Account,
    lane: Lane,
    bytes: usize,
}

fn charged(held_bytes: usize) -> usize {
    held_bytes.saturating_sub(ALLOWANCE_BYTES)
}

impl Line {
    fn is_empty(&self) -> bool {
        self.turn.try_lock().is_ok()
    }
}

impl Memory {
    pub fn new(total_bytes: usize) -> Self {
        Self { lane_bytes: total_bytes / 2, pools: Default::default(), shortage: Notify::new() }
    }

    /// The most that can be taken at once.
    pub fn lane_bytes(&self) -> usize {
        self.lane_bytes
    }

    pub fn used_bytes(&self) -> usize {
        self.pools.iter().map(|pool| pool.used_bytes.load(Ordering::Relaxed)).sum()
    }

    async fn wait_in_line<T>(&self, line: &Line, attempt: impl Fn() -> Option<T>) -> T {
        let _turn = line.turn.lock().await;
        let mut remind_at = Instant::now();
        loop {
            if let Some(done) = attempt() {
                return done;
            }
            if remind_at <= Instant::now() {
                remind_at = Instant::now() + REMINDER_INTERVAL;
                self.shortage.notify_waiters();
            }
            let _ = timeout(REMINDER_INTERVAL, line.freed.notified()).await;
        }
    }
}

impl Account {
    pub fn new(memory: Arc<Memory>) -> Self {
        Self { memory, balances: Mutex::default() }
    }

    /// `None` if there is no room, or others are waiting for it.
    pub fn try_take(&self, lane: Lane, bytes: usize) -> Option<Held<'_>> {
        if self.pool(lane).takers.is_empty() { self.add(lane, bytes, self.memory.lane_bytes) } else { None }
    }

    /// A connection that holds some of the large lane already gets more at once, or it could wait for itself.
    pub async fn take(&self, lane: Lane, bytes: usize) -> Held<'_> {
        let bytes = bytes.min(self.memory.lane_bytes);
        if matches!(lane, Lane::Large) && self.balance(lane).held_bytes > 0 {
            return self.overdraw(lane, bytes);
        }
        match self.try_take(lane, bytes) {
            Some(held) => held,
            None => {
                self.memory
                    .wait_in_line(&self.pool(lane).takers, || self.add(lane, bytes, self.memory.lane_bytes))
                    .await
            }
        }
    }

    /// Accounts for memory that is in use already.
    pub fn overdraw(&self, lane: Lane, bytes: usize) -> Held<'_> {
        self.add(lane, bytes, usize::MAX).unwrap_or(Held { account: self, lane, bytes: 0 })
    }

    /// Waits until what was overdrawn has come back.
    pub async fn await_room(&self) {
        let used_bytes = &self.pool(Lane::Ordinary).used_bytes;
        let has_room = || (used_bytes.load(Ordering::Relaxed) <= self.memory.lane_bytes).then_some(());
        if has_room().is_none() {
            self.memory.wait_in_line(&self.pool(Lane::Ordinary).readers, has_room).await;
        }
    }

    /// Whether anybody waits for this lane.
    pub fn is_short(&self, lane: Lane) -> bool {
        !(self.pool(lane).takers.is_empty() && self.pool(lane).readers.is_empty())
    }

    /// Resolves once the connection has kept memory from others without getting anywhere.
    pub async fn hoards(&self, moved_bytes: impl Fn() -> u64) {
        let mut watched = None;
        loop {
            self.memory.shortage.notified().await;
            let spells = [Lane::Ordinary, Lane::Large].map(|lane| {
                let balance = self.balance(lane);
                (charged(balance.held_bytes) > 0 && self.is_short(lane)).then_some(balance.spells)
            });
            let (now, moved) = (Instant::now(), moved_bytes());
            match watched {
                _ if spells == [None; 2] => watched = None,
                Some((same, since, before)) if same == spells && moved - before < MIN_PROGRESS_BYTES => {
                    if now >= since + PATIENCE {
                        return;
                    }
                }
                _ => watched = Some((spells, now, moved)),
            }
        }
    }

    fn pool(&self, lane: Lane) -> &Pool {
        &self.memory.pools[lane as usize]
    }

    fn balance(&self, lane: Lane) -> Balance {
        self.balances.lock()[lane as usize]
    }

    fn add(&self, lane: Lane, bytes: usize, limit_bytes: usize) -> Option<Held<'_>> {
        let balance = &mut self.balances.lock()[lane as usize];
        let (before, after) = (charged(balance.held_bytes), charged(balance.held_bytes + bytes));
        if after > before {
            let grown = |used: usize| Some(used + after - before).filter(|used| *used <= limit_bytes);
            self.pool(lane).used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown).ok()?;
            balance.spells += u64::from(before == 0);
        }
        balance.held_bytes += bytes;
        Some(Held { account: self, lane, bytes })
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let held_bytes = &mut self.account.balances.lock()[self.lane as usize].held_bytes;
        let freed_bytes = charged(*held_bytes) - charged(*held_bytes - self.bytes);
        *held_bytes -= self.bytes;
        if freed_bytes > 0 {
            let pool = self.account.pool(self.lane);
            pool.used_bytes.fetch_sub(freed_bytes, Ordering::Relaxed);
            [&pool.takers, &pool.readers].into_iter().for_each(|line| line.freed.notify_one());
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const LANE_BYTES: usize = 1 << 20;

    fn accounts() -> [Account; 3] {
        let memory = Arc::new(Memory::new(2 * LANE_BYTES));
        std::array::from_fn(|_| Account::new(memory.clone()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_lane_stops_neither_the_other_nor_small_requests() {
        let [first, second, _] = accounts();
        let all = first.take(Lane::Large, usize::MAX).await;
        assert!(second.try_take(Lane::Large, LANE_BYTES / 2).is_none());
        let ordinary = second.try_take(Lane::Ordinary, LANE_BYTES).unwrap();
        assert!(
            first.try_take(Lane::Ordinary, ALLOWANCE_BYTES).is_some() && first.await_room().now_or_never().is_some()
        );
        let answer = second.overdraw(Lane::Ordinary, LANE_BYTES);
        assert!(first.await_room().now_or_never().is_none());
        drop((all, ordinary, answer));
        assert_eq!(first.memory.used_bytes(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn an_overdraft_ends_for_readers_while_another_still_waits_for_memory() {
        let [holder, taker, reader] = accounts();
        let (_held, answer) =
            (holder.take(Lane::Ordinary, LANE_BYTES).await, holder.overdraw(Lane::Ordinary, LANE_BYTES));
        tokio::select! {
            biased;
            _ = taker.take(Lane::Ordinary, LANE_BYTES) => panic!("there was no room"),
            _ = async { tokio::join!(reader.await_room(), async { drop(answer) }) } => {}
            () = tokio::time::sleep(Duration::from_secs(60)) => panic!("the reader is stuck"),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_connection_that_holds_memory_and_stands_still_while_others_wait_hoards() {
        let [holder, parked, waiter] = accounts();
        let _held = (holder.take(Lane::Ordinary, LANE_BYTES).await, parked.overdraw(Lane::Ordinary, ALLOWANCE_BYTES));
        let (minute, start) = (Duration::from_secs(60), Instant::now());
        assert!(timeout(minute, holder.hoards(|| 0)).await.is_err());
        tokio::select! {
            _ = waiter.take(Lane::Ordinary, LANE_BYTES) => panic!("there was no room"),
            () = parked.hoards(|| 0) => panic!("it holds no more than its allowance"),
            () = holder.hoards(|| start.elapsed().as_millis() as u64 * 100) => panic!("it is moving"),
            () = async { tokio::time::sleep(minute).await; holder.hoards(|| 0).await } => {}
        }
    }
}

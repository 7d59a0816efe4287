use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;

/// A background task that ends when this is dropped.
pub(crate) struct Task {
    abort: AbortHandle,
    running: watch::Sender<()>,
}

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        let (running, held) = watch::channel(());
        let task = tokio::spawn(async move {
            let _held = held;
            work.await;
        });
        Self { abort: task.abort_handle(), running }
    }

    /// Returns once the task can take no further step.
    pub async fn stop(&self) {
        self.abort.abort();
        self.running.closed().await;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.abort.abort();
    }
}

/// Random pauses that double up to a ceiling.
pub(crate) struct Backoff {
    first: Duration,
    ceiling: Duration,
    next: Duration,
    jitter: fastrand::Rng,
}

impl Backoff {
    /// Short, because the other writer has already finished.
    pub fn after_conflicts(seed: u64) -> Self {
        Self::new(Duration::from_millis(4), Duration::from_millis(64), seed)
    }

    pub fn after_failures(seed: u64) -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(1), seed)
    }

    fn new(first: Duration, ceiling: Duration, seed: u64) -> Self {
        Self { first, ceiling, next: first, jitter: fastrand::Rng::with_seed(seed) }
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next.mul_f64(0.25 + 0.75 * self.jitter.f64());
        self.next = (self.next * 2).min(self.ceiling);
        pause
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }
}

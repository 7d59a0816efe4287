use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::{Store, StoreError};

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// How one process's calls to a store have gone.
///
/// It is shared so that a failed renewal or swap restarts the expiry timers even while reads still work (rule 9).
#[derive(Debug, Default)]
pub struct Contact(Mutex<Times>);

#[derive(Debug, Default)]
struct Times {
    answered: Option<Instant>,
    troubled: Option<Instant>,
    warned: Option<Instant>,
}

impl Contact {
    pub fn last_answer(&self) -> Option<Instant> {
        self.0.lock().answered
    }

    /// When a call last failed or was slow.
    pub fn last_trouble(&self) -> Option<Instant> {
        self.0.lock().troubled
    }

    fn note_trouble(&self, cause: &str) {
        let now = Instant::now();
        let mut times = self.0.lock();
        times.troubled = Some(now);
        if times.warned.is_none_or(|warned| now - warned >= WARNING_INTERVAL) {
            times.warned = Some(now);
            drop(times);
            tracing::warn!(cause, "a call to the metadata store failed or is slow");
        }
    }
}

/// When a call counts as slow, and when it is given up (rule 13).
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub slow: Duration,
    pub limit: Duration,
}

impl Patience {
    pub const HEAD: Self = Self { slow: Duration::from_secs(4), limit: Duration::from_secs(5) };

    /// Makes one call within the limit, and notes how it went.
    pub async fn call<T>(
        self,
        store: &dyn Store,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let contact = store.contact();
        let mut call = pin!(call);
        let result = match timeout(self.slow, &mut call).await {
            Ok(result) => result,
            Err(_) => {
                contact.note_trouble("no answer yet");
                let late = timeout(self.limit.saturating_sub(self.slow), call).await;
                contact.note_trouble("a late answer");
                late.unwrap_or_else(|_| Err(StoreError::Unknown(format!("no answer within {:?}", self.limit))))
            }
        };
        match &result {
            Ok(_) | Err(StoreError::Conflict) => contact.0.lock().answered = Some(Instant::now()),
            Err(StoreError::Failed(cause) | StoreError::Unknown(cause)) => contact.note_trouble(cause),
        }
        result
    }
}

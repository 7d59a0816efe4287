//! Quotas on produce and fetch bytes. A client is answered at once and told how long to wait, and its next request
//! waits that long whether or not it does (KIP-219).

use std::time::Duration;

use taffrail_access::Allowance;
use taffrail_metadata::Flow;

use super::Call;
use crate::clock;

/// The longest that one request is held, which is below clients' timeouts. The debt itself has no limit.
const MAX_WAIT: Duration = Duration::from_secs(20);

impl Call {
    pub(super) fn allowance(&self, flow: Flow) -> Option<Allowance> {
        let hosted = self.broker().hosted();
        let quotas = Some(&hosted.image.access.quotas).filter(|quotas| !quotas.is_empty())?;
        let client_id = self.header.client_id.as_deref().unwrap_or_default();
        Allowance::of(quotas, flow, self.client.session.lock().principal().name(), client_id)
    }

    /// Returns how long the client must wait.
    pub(super) fn charge(&self, allowance: Option<&Allowance>, bytes: usize) -> Duration {
        let Some(allowance) = allowance else { return Duration::ZERO };
        let now = Duration::from_millis(clock::now().monotonic_ms);
        self.broker().meters.lock().charge(allowance, bytes, now).min(MAX_WAIT)
    }

    /// So that a new connection does not escape the wait.
    pub(super) async fn wait_out_debt(&self, allowance: Option<&Allowance>) {
        let debt = self.charge(allowance, 0);
        if !debt.is_zero() {
            tokio::time::sleep(debt).await;
        }
    }
}

//! Which segments have expired.

use super::Log;

/// How long records with old timestamps stay at least. Kafka looks only this often, and backfills rely on that.
const GRACE_MS: i64 = 300_000;

#[derive(Default)]
pub(crate) struct Expiry {
    /// Where the log should start, if further on than it does.
    pub start_offset: Option<i64>,
    /// When the next segment expires, if nothing but time stands in the way.
    pub due_ms: Option<i64>,
}

impl Log {
    /// Whole segments go, oldest first, and only from below the high watermark. The last one is no exception.
    pub(crate) fn expiry(&self, now_ms: i64) -> Expiry {
        let mut expiry = Expiry::default();
        let Some(config) = self.config.as_ref().filter(|config| config.delete) else { return expiry };
        let mut excess_bytes = config.retention_bytes.map_or(0, |limit| self.size_bytes().saturating_sub(limit));
        for segment in &self.contents.segments {
            let meta = segment.meta();
            if meta.summary.next_offset > self.high_watermark {
                break;
            }
            let due_ms = config.retention_ms.map(|retention_ms| {
                let readable_until_ms = meta.history.appended_ms.saturating_add(retention_ms.min(GRACE_MS));
                meta.newest_ms().saturating_add(retention_ms).max(readable_until_ms).saturating_add(1)
            });
            if meta.summary.size_bytes > excess_bytes && due_ms.is_none_or(|due_ms| due_ms > now_ms) {
                expiry.due_ms = due_ms;
                break;
            }
            excess_bytes = excess_bytes.saturating_sub(meta.summary.size_bytes);
            expiry.start_offset = Some(meta.summary.next_offset);
        }
        expiry
    }
}

//! The cluster's settings for transactions, read once for each image.

use taffrail_metadata::Image;

pub(crate) struct Settings {
    pub max_timeout_ms: i64,
    pub id_expiration_ms: i64,
    pub max_ids: usize,
}

impl Settings {
    pub fn of(image: &Image) -> Self {
        Self {
            max_timeout_ms: image.number("transaction.max.timeout.ms"),
            id_expiration_ms: image.number("transactional.id.expiration.ms"),
            max_ids: image.number("transaction.max.ids.per.partition") as usize,
        }
    }
}

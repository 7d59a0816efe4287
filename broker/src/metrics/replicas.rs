//! The series of this broker's own replicas.

use std::collections::BTreeMap;
use std::sync::Arc;

use taffrail_metadata::TopicId;

use super::page::{Detail, Page, Table, seconds};
use super::{Scrape, catalog};
use crate::replica::Tally;

/// What Kafka adds to `transaction.max.timeout.ms` before it calls a transaction late.
const LATE_MARGIN_MS: i64 = 300_000;

/// Keeps what deleted topics had counted, since a sum over topics that fell would look like a restart.
#[derive(Default)]
pub(super) struct Totals {
    topics: BTreeMap<TopicId, Arc<Tally>>,
    deleted_traffic: [f64; 3],
    deleted_damage: u64,
}

fn traffic(tally: &Tally) -> [f64; 3] {
    [tally.bytes_in(), tally.records_in(), tally.bytes_out()].map(|count| count as f64)
}

impl Scrape<'_> {
    pub(super) fn traffic(&self, page: &mut Page, totals: &mut Totals) {
        let hosted = &self.hosted;
        for (_, deleted) in totals.topics.extract_if(.., |id, _| !hosted.topics.contains_key(id)) {
            totals.deleted_traffic.iter_mut().zip(traffic(&deleted)).for_each(|(total, count)| *total += count);
            totals.deleted_damage += deleted.damage_found();
        }
        let mut table = Table::new([catalog::BYTES_IN, catalog::RECORDS_IN, catalog::BYTES_OUT], self.detail);
        if self.detail == Detail::Broker {
            table.row(&[], totals.deleted_traffic);
        }
        for (topic, own) in hosted.image.topics.values().zip(hosted.topics.values()) {
            let counts = traffic(totals.topics.entry(topic.id).or_insert_with(|| own.tally.clone()));
            if counts != [0.0; 3] || own.views.iter().any(Option::is_some) {
                table.row(&[&topic.name], counts);
            }
        }
        page.add(table);
        let damage_found = totals.topics.values().map(|tally| tally.damage_found()).sum::<u64>();
        page.set(catalog::DAMAGE_FOUND, (totals.deleted_damage + damage_found) as f64);
    }

    pub(super) fn logs(&self, page: &mut Page) {
        let hosted = &self.hosted;
        let late_ms = hosted.image.number("transaction.max.timeout.ms") + LATE_MARGIN_MS;
        let (mut oldest_ms, mut late) = (0, 0);
        let mut table = Table::new([catalog::LOG_BYTES, catalog::DAMAGED], self.detail);
        for (topic, own) in hosted.image.topics.values().zip(hosted.topics.values()) {
            let mut sums = None;
            for view in own.views.iter().flatten() {
                let [size_bytes, damaged] = sums.get_or_insert([0; 2]);
                *size_bytes += view.reader.size_bytes();
                *damaged += u64::from(view.is_damaged());
                if let Some(since_ms) = Some(view.position()).filter(|at| at.leads()).and_then(|at| at.open_since_ms) {
                    let age_ms = self.wall_ms.saturating_sub(since_ms);
                    (oldest_ms, late) = (oldest_ms.max(age_ms), late + u32::from(age_ms > late_ms));
                }
            }
            sums.into_iter().for_each(|sums| table.row(&[&topic.name], sums.map(|sum| sum as f64)));
        }
        page.add(table);
        page.set(catalog::OLDEST_TRANSACTION, seconds(oldest_ms));
        page.set(catalog::LATE_TRANSACTIONS, late.into());
    }
}

//! Lag in seconds: the age of the first batch that a group has not committed.
//!
//! Only a replica can look that up, and a scrape waits for nobody. So one scrape asks, and the next has the answer.
//! For a group that stands still, that gives its age now. For one that has moved on, its age at the earlier scrape.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use taffrail_metadata::PartitionId;

/// A scrape from longer ago tells nothing about a group that has moved since.
const MAX_SCRAPE_INTERVAL_MS: i64 = 600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Question {
    pub partition: PartitionId,
    pub offset: i64,
    pub high_watermark: i64,
}

/// The batch's timestamp, or `None` if there are only markers and gaps up to the high watermark.
pub(super) type Answer = (Question, Option<i64>);

#[derive(Clone, Copy)]
struct Lagging {
    offset: i64,
    age_ms: Option<i64>,
}

/// What one scrape found.
#[derive(Default)]
pub(super) struct Ages {
    wall_ms: i64,
    /// For each offset at which a group stands.
    answers: HashMap<(PartitionId, i64), Option<Answer>>,
    groups: HashMap<Arc<str>, HashMap<PartitionId, Lagging>>,
}

impl Ages {
    pub fn take_answer(&mut self, answer @ (question, _): Answer) {
        if let Some(awaited) = self.answers.get_mut(&(question.partition, question.offset)) {
            *awaited = Some(answer);
        }
    }

    /// Begins the next scrape.
    pub fn survey(&mut self, wall_ms: i64) -> Survey<'_> {
        let mut last = std::mem::replace(self, Self { wall_ms, ..Self::default() });
        if wall_ms.saturating_sub(last.wall_ms) > MAX_SCRAPE_INTERVAL_MS {
            last.groups.clear();
        }
        Survey { last, next: self, questions: Vec::new() }
    }

    fn answer(&self, partition: PartitionId, offset: i64) -> Option<Answer> {
        *self.answers.get(&(partition, offset))?
    }

    fn age_ms(&self, timestamp_ms: Option<i64>) -> i64 {
        timestamp_ms.map_or(0, |timestamp_ms| self.wall_ms.saturating_sub(timestamp_ms).max(0))
    }
}

pub(super) struct Survey<'a> {
    last: Ages,
    next: &'a mut Ages,
    pub questions: Vec<Question>,
}

impl Survey<'_> {
    /// `None` until something is known.
    pub fn age_ms(&mut self, group: &Arc<str>, at @ Question { partition, offset, .. }: Question) -> Option<i64> {
        let last = &self.last;
        let mut lagging = None;
        if offset < at.high_watermark {
            let holds = |(asked, timestamp_ms): &Answer| timestamp_ms.is_some() || *asked == at;
            let answer = last.answer(partition, offset).filter(holds);
            if self.next.answers.insert((partition, offset), answer).is_none() && answer.is_none() {
                self.questions.push(at);
            }
            let earlier = || match last.groups.get(group)?.get(&partition) {
                Some(then) => last.answer(partition, then.offset).map(|(_, ms)| last.age_ms(ms)).or(then.age_ms),
                None => Some(0),
            };
            let age_ms = answer.map(|(_, timestamp_ms)| self.next.age_ms(timestamp_ms)).or_else(earlier);
            lagging = Some(Lagging { offset, age_ms });
        }
        self.next.groups.entry(group.clone()).or_default().extend(lagging.map(|lagging| (partition, lagging)));
        lagging.map_or(Some(0), |lagging| lagging.age_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record's timestamp is its offset, unless `records_end` is reached.
    fn scrape(
        ages: &mut Ages,
        now_ms: i64,
        offset: i64,
        high_watermark: i64,
        records_end: i64,
    ) -> (Option<i64>, usize) {
        let partition = PartitionId { topic: uuid::Uuid::max(), index: 0 };
        let mut survey = ages.survey(now_ms);
        let age_ms = survey.age_ms(&"group".into(), Question { partition, offset, high_watermark });
        let questions = survey.questions;
        for &asked in &questions {
            ages.take_answer((asked, Some(asked.offset).filter(|offset| *offset < records_end)));
        }
        (age_ms, questions.len())
    }

    #[test]
    fn a_group_that_stands_still_is_asked_about_once_and_ages() {
        let mut ages = Ages::default();
        let seen = [100, 200, 300].map(|now_ms| scrape(&mut ages, now_ms, 10, 50, 50));
        assert_eq!(seen, [(None, 1), (Some(190), 0), (Some(290), 0)]);
        assert_eq!(scrape(&mut ages, 400, 50, 50, 50), (Some(0), 0));
    }

    #[test]
    fn a_group_that_moves_shows_its_age_at_the_last_scrape() {
        let mut ages = Ages::default();
        let steps = [(100, 100), (200, 170), (300, 260), (400, 350), (9_000_000, 360)];
        let seen = steps.map(|(now_ms, offset)| scrape(&mut ages, now_ms, offset, now_ms, i64::MAX).0);
        assert_eq!(seen, [Some(0), Some(0), Some(30), Some(40), None]);
    }

    #[test]
    fn markers_do_not_age_but_a_record_after_them_does() {
        let mut ages = Ages::default();
        scrape(&mut ages, 100, 10, 11, 10);
        assert_eq!(scrape(&mut ages, 200, 10, 11, 10), (Some(0), 0));
        assert_eq!(scrape(&mut ages, 300, 10, 12, 12), (Some(0), 1));
        assert_eq!(scrape(&mut ages, 400, 10, 12, 12), (Some(390), 0));
    }
}

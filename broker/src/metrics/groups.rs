//! The series of the groups that this broker coordinates.

use std::collections::BTreeMap;

use taffrail_group::GroupSummary;
use taffrail_metadata::Image;

use super::ages::{Ages, Question};
use super::page::{Detail, Page, Table, seconds};
use super::{Scrape, catalog, cluster, exchange};

/// Clients choose how many groups there are and how long their names are. Past this, they get less detail.
const MAX_TEXT_BYTES: usize = 64 << 20;
/// A line without its group and its topic, generously.
const LINE_BYTES: usize = 100;
/// From one scrape. With more, each scrape asks a random part.
const MAX_QUESTIONS: usize = 100_000;

/// The most detail, up to `detail`, at which the series fit in `room_bytes`.
fn affordable(groups: &[GroupSummary], image: &Image, detail: Detail, room_bytes: usize) -> Detail {
    let (mut by_topic, mut by_partition) = (0, 0);
    for group in groups {
        by_topic += LINE_BYTES + group.id.len();
        for offsets in group.offsets.chunk_by(|(a, _), (b, _)| a.topic == b.topic) {
            let topic_bytes = image.topics.get(&offsets[0].0.topic).map_or(0, |topic| topic.name.len());
            let row_bytes = 3 * (LINE_BYTES + group.id.len() + topic_bytes);
            by_topic += row_bytes;
            by_partition += row_bytes * (offsets.len() - 1);
        }
    }
    match (by_topic <= room_bytes, by_topic + by_partition <= room_bytes) {
        (true, true) => detail,
        (true, false) => detail.min(Detail::Topic),
        (false, _) => Detail::Broker,
    }
}

impl Scrape<'_> {
    pub(super) fn groups(&self, page: &mut Page, ages: &mut Ages) {
        let (broker, image) = (self.broker, &self.image);
        let groups = if self.is_informed { broker.groups.summaries(image, broker.me.id) } else { Vec::new() };
        let detail = affordable(&groups, image, self.detail, MAX_TEXT_BYTES);
        let answers = std::mem::take(&mut *broker.metrics.exchange.answers.lock());
        answers.into_iter().for_each(|answer| ages.take_answer(answer));

        let mut survey = ages.survey(self.wall_ms);
        let mut offsets = Table::new([catalog::COMMITTED, catalog::LAG, catalog::LAG_SECONDS], detail);
        let (mut members, mut by_state) = (Table::new([catalog::MEMBERS], detail), BTreeMap::new());
        for group in &groups {
            members.row(&[&group.id], [group.members as f64]);
            *by_state.entry(group.state).or_insert(0.0) += 1.0;
            // A client may commit -1 for "none".
            for &(partition, offset) in group.offsets.iter().filter(|(_, offset)| *offset >= 0) {
                let Some(topic) = image.topics.get(&partition.topic) else { continue };
                let end = self.offsets.best(partition, &self.hosted).map(|offsets| offsets.high_watermark);
                let question = end.map(|high_watermark| Question { partition, offset, high_watermark });
                let values = [
                    Some(offset as f64),
                    end.map(|end| end.saturating_sub(offset).max(0) as f64),
                    question.and_then(|question| survey.age_ms(&group.id, question)).map(seconds),
                ];
                offsets.row(&[&group.id, &topic.name, &partition.index.to_string()], values);
            }
        }
        let mut states = Table::new([catalog::GROUPS], detail);
        by_state.into_iter().for_each(|(state, count)| states.row(&[state], [count]));
        page.add(offsets);
        page.add(members);
        page.add(states);
        self.ask(survey.questions);
    }

    fn ask(&self, mut questions: Vec<Question>) {
        if questions.len() > MAX_QUESTIONS {
            fastrand::shuffle(&mut questions);
            questions.truncate(MAX_QUESTIONS);
        }
        let mut by_replica: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for question in questions {
            let partition = self.image.partition(question.partition);
            if let Some(replica) = partition.and_then(|partition| cluster::speaker(&self.image, partition)) {
                by_replica.entry(replica).or_default().push(question);
            }
        }
        exchange::ask(self.broker, by_replica);
    }
}

#[cfg(test)]
mod tests {
    use taffrail_metadata::PartitionId;
    use uuid::Uuid;

    use super::*;

    #[test]
    fn groups_that_would_flood_the_page_get_less_detail() {
        let offsets = (0..100).map(|index| (PartitionId { topic: Uuid::max(), index }, 0)).collect();
        let groups = [GroupSummary { id: "g".repeat(900).into(), state: "Empty", members: 0, offsets }];
        let within = |detail, room_bytes| affordable(&groups, &Image::new(Uuid::nil()), detail, room_bytes);
        let details = [301_000, 300_000, 3_000].map(|room_bytes| within(Detail::Partition, room_bytes));
        assert_eq!(details, [Detail::Partition, Detail::Topic, Detail::Broker]);
        assert_eq!(within(Detail::Broker, 300_000), Detail::Broker);
    }
}

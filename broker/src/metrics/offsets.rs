//! Every partition's offsets, as its last leader told them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use taffrail_metadata::{Image, PartitionId};

use crate::replica::{Hosted, Position};

/// Of two, the greater is the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Offsets {
    leader_epoch: i32,
    pub high_watermark: i64,
    pub start_offset: i64,
}

impl From<Position> for Offsets {
    fn from(Position { leader_epoch, high_watermark, start_offset, .. }: Position) -> Self {
        Self { leader_epoch, high_watermark, start_offset }
    }
}

/// Each with the sequence of its teller's image, which may have a topic that ours lacks so far.
#[derive(Clone, Default)]
pub(super) struct KnownOffsets(HashMap<PartitionId, (Offsets, u64)>);

impl KnownOffsets {
    /// Returns whether it was news.
    pub fn learn(&mut self, id: PartitionId, offsets: Offsets, image_sequence: u64) -> bool {
        let is_news = self.0.get(&id).is_none_or(|(known, _)| *known < offsets);
        if is_news {
            self.0.insert(id, (offsets, image_sequence));
        }
        is_news
    }

    pub fn forget_deleted(&mut self, image: &Image) {
        self.0.retain(|id, (_, sequence)| *sequence > image.sequence || image.topics.contains_key(&id.topic));
    }

    pub fn told(&self, id: PartitionId) -> Option<Offsets> {
        self.0.get(&id).map(|(offsets, _)| *offsets)
    }

    /// A replica here may know better than what was told, and a new leader may not yet (rule 21).
    pub fn best(&self, id: PartitionId, hosted: &Hosted) -> Option<Offsets> {
        match hosted.view(id).map(|view| view.position()) {
            Some(own) if own.is_current() => Some(own.into()),
            own => own.map(Offsets::from).into_iter().chain(self.told(id)).max_by_key(|offsets| offsets.high_watermark),
        }
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    const ID: PartitionId = PartitionId { topic: Uuid::max(), index: 0 };

    fn offsets(leader_epoch: i32, high_watermark: i64) -> Offsets {
        Offsets { leader_epoch, high_watermark, start_offset: 0 }
    }

    #[test]
    fn only_a_later_leader_can_take_offsets_back() {
        let mut known = KnownOffsets::default();
        let news =
            [(1, 10), (1, 10), (1, 9), (2, 5), (1, 11)].map(|(epoch, at)| known.learn(ID, offsets(epoch, at), 1));
        assert_eq!((news, known.told(ID)), ([true, false, false, true, false], Some(offsets(2, 5))));
    }

    #[test]
    fn a_topic_is_not_taken_for_deleted_before_it_is_known() {
        let (mut known, mut image) = (KnownOffsets::default(), Image::new(Uuid::nil()));
        known.learn(ID, offsets(0, 1), 1);
        known.forget_deleted(&image);
        assert!(known.told(ID).is_some());
        image.sequence = 1;
        known.forget_deleted(&image);
        assert!(known.told(ID).is_none());
    }
}

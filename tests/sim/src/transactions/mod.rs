//! Transactional clients on both generations of the protocol, and what readers may see of their transactions.

mod client;
mod outcomes;

use taffrail_metadata::{PartitionId, TRANSACTIONS_TOPIC, is_internal_topic};

use self::client::Client;
use self::outcomes::Attempt;
use crate::world::{Event, World};

const CLIENTS: usize = 2;

#[derive(Default)]
pub struct Transactions {
    clients: Vec<Client>,
    /// Every transaction that was begun. Its records and the offset that it commits carry its place here.
    attempts: Vec<Attempt>,
}

impl World {
    fn state_partition(&self) -> Option<PartitionId> {
        Some(PartitionId { topic: *self.image().topic_ids.get(TRANSACTIONS_TOPIC)?, index: 0 })
    }

    /// Starts the clients once the topics are there. Each writes to two partitions, which they may share.
    pub fn start_transactions(&mut self) {
        if self.state_partition().is_none() || !self.transactions.clients.is_empty() {
            return;
        }
        let image = self.image();
        let data = image.topics.values().filter(|topic| !is_internal_topic(&topic.name));
        let mut partitions: Vec<_> = data.flat_map(|topic| topic.partitions_by_id().map(|(id, _)| id)).collect();
        for index in 0..CLIENTS {
            self.rng.shuffle(&mut partitions);
            self.transactions.clients.push(Client::new(index, partitions.iter().copied().take(2).collect()));
            self.after(0..=5, Event::Transact(index));
        }
    }

    /// Whether the partition, and the one with the coordinator's state, have kept enough copies to promise anything.
    pub fn keeps_transactions(&mut self, partition: PartitionId) -> bool {
        self.state_partition()
            .is_some_and(|state| [state, partition].iter().all(|id| self.ledger.history(*id).forfeit.is_none()))
    }

    fn binds(&mut self, client: usize) -> bool {
        let own = self.transactions.clients[client].partitions.clone();
        own.into_iter().chain(self.offsets_partition()).all(|id| self.keeps_transactions(id))
    }

    pub fn unsettled_transactions(&mut self) -> Option<String> {
        let waiting = self.transactions.clients.iter().find(|client| !client.is_done);
        waiting.map(|client| format!("a transactional client waits for {}", client.describe()))
    }
}

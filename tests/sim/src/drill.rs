//! One disaster at a time, on an otherwise healthy cluster: does a record that the producer takes for sent survive?

use std::collections::BTreeSet;

use taffrail_broker::replica::{Acks, Input, Write};
use taffrail_metadata::proposals::{self, Layout};
use taffrail_metadata::{BrokerId, PartitionId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{BatchBuilder, Compression};
use tokio::sync::oneshot;

use crate::faults::Profile;
use crate::process::Step;
use crate::readers::read_batches;
use crate::world::{Event, World};
use crate::{Checked, Violation};

const LEADER: BrokerId = 0;
const WRITES: i64 = 300;

#[derive(Clone, Copy, Debug)]
pub enum Disaster {
    LeaderStopped,
    LeaderKilled,
    AllKilled,
    LeaderLosesPower,
    AllLosePower,
    LeaderLosesVolume,
    /// One follower is away, and both other volumes are lost.
    InSyncVolumesLost,
}

#[derive(Clone, Copy, Debug)]
pub struct Drill {
    pub disaster: Disaster,
    pub durability: &'static str,
    /// As in the protocol: 0, 1 or -1.
    pub acks: i16,
}

impl Drill {
    /// Whether every record is there afterwards that the producer had no reason to doubt.
    pub fn keeps_all(self, seed: u64) -> Checked<bool> {
        crate::simulate(async { self.run(World::new(fastrand::Rng::with_seed(seed), Profile::calm()).await?).await })
    }

    async fn run(self, mut world: World) -> Checked<bool> {
        let partition = PartitionId { topic: world.new_uuid(), index: 0 };
        world.run_until(|world| world.brokers().all(|broker| world.image().is_active(broker))).await?;
        let (layout, configs) =
            (Layout::Assigned(vec![[0, 1, 2][..].into()]), [("durability".into(), self.durability.into())].into());
        world.administer(move |image| proposals::create_topic(image, partition.topic, "t", &layout, &configs));
        world.run_for(2_000).await?;
        if matches!(self.disaster, Disaster::InSyncVolumesLost) {
            world.pause_for(2, 20_000);
            world.run_for(10_000).await?;
        }

        let (mut answers, disaster_at) = (Vec::new(), world.rng.i64(WRITES / 3..WRITES / 2));
        let leader = world.machine(LEADER).process.ok_or_else(|| Violation("the leader has not started".into()))?;
        for number in 0..WRITES {
            if number == disaster_at {
                self.strike(&mut world);
            }
            // A producer sees its connection break, and does not count what it has not sent.
            if world.processes.contains_key(&leader) {
                let mut batch = BatchBuilder::new(Compression::None);
                batch.push(world.clock(LEADER).wall_ms + number, None, Some(&number.to_be_bytes()), &[]);
                let (batch, (reply, answer)) = (batch.build(), oneshot::channel());
                answers.push((batch.body.clone(), answer));
                let acks = if self.acks == -1 { Acks::All } else { Acks::Leader };
                let writes = vec![Write { partition, batch, leader_epoch: None }];
                world.after(
                    2..=2,
                    Event::Step(leader, Step::Input(Input::Write { writes, acks, timeout_ms: 5_000, reply })),
                );
            }
            world.run_for(2).await?;
        }

        while world.unsettled_replicas().is_some() {
            world.ask_a_person();
            world.run_for(1_000).await?;
        }
        let view = world.view(LEADER, partition).ok_or_else(|| Violation("the partition is gone".into()))?;
        let (batches, _) = read_batches(&view, 0, view.position().high_watermark);
        let stored: BTreeSet<_> = batches.into_iter().map(|batch| batch.body).collect();
        Ok(answers.into_iter().all(|(body, mut answer)| {
            let acknowledged = answer.try_recv().is_ok_and(|outcomes| outcomes[0].error == ErrorCode::NONE);
            stored.contains(&body) || !(acknowledged || self.acks == 0)
        }))
    }

    fn strike(self, world: &mut World) {
        match self.disaster {
            Disaster::LeaderStopped => world.sigterm(LEADER),
            Disaster::LeaderKilled => world.crash(LEADER),
            Disaster::AllKilled => world.brokers().for_each(|broker| world.crash(broker)),
            Disaster::LeaderLosesPower => world.power_failure(LEADER),
            Disaster::AllLosePower => world.brokers().for_each(|broker| world.power_failure(broker)),
            Disaster::LeaderLosesVolume => world.lose_volume(LEADER),
            Disaster::InSyncVolumesLost => (0..2).for_each(|broker| world.lose_volume(broker)),
        }
    }
}

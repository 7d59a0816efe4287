//! Changes to one partition's ISR, leader and replicas.

use super::{Actor, Proposed, check_replicas};
use crate::config::Durability;
use crate::{BrokerId, BrokerList, Election, Harm, Image, LogEnd, Partition, PartitionId, Reason, Record, Refusal};

fn find(image: &Image, id: PartitionId) -> Result<&Partition, Refusal> {
    image.partition(id).ok_or_else(|| Reason::UnknownTopicOrPartition.because("there is no such partition"))
}

fn led_by(image: &Image, leader: Actor, id: PartitionId, based_on_epoch: i32) -> Result<&Partition, Refusal> {
    leader.current(image)?;
    Some(find(image, id)?)
        .filter(|partition| partition.leader == Some(leader.id) && partition.epoch == based_on_epoch)
        .ok_or_else(|| Reason::Stale.because("the partition has changed"))
}

/// Rule 16. Those who join are named with the epoch under which they caught up.
pub fn change_isr(
    image: &Image,
    leader: Actor,
    id: PartitionId,
    based_on_epoch: i32,
    joining: &[Actor],
    leaving: &[BrokerId],
) -> Proposed {
    let partition = led_by(image, leader, id, based_on_epoch)?;
    for joiner in joining {
        joiner.check_active(image)?;
    }
    let member = |broker: &BrokerId| {
        let stays = partition.isr.contains(broker) && !leaving.contains(broker);
        *broker == leader.id || stays || joining.iter().any(|joiner| joiner.id == *broker)
    };
    let isr: BrokerList = partition.replicas.iter().copied().filter(member).collect();
    if isr.len() == partition.isr.len() && isr.iter().all(|broker| partition.isr.contains(broker)) {
        return Err(Reason::InvalidRequest.because("the ISR would stay as it is"));
    }
    Ok(vec![Record::ChangeIsr { partition: id, based_on_epoch, isr }])
}

/// A leader has seen its whole ISR sync what was acknowledged under `Replicated`.
pub fn confirm_synced(image: &Image, leader: Actor, id: PartitionId, based_on_epoch: i32) -> Proposed {
    led_by(image, leader, id, based_on_epoch)?;
    Ok(vec![Record::ConfirmSynced { partition: id }])
}

/// A leader gives its partition to another member of the ISR.
pub fn hand_over(image: &Image, leader: Actor, id: PartitionId, based_on_epoch: i32, to: BrokerId) -> Proposed {
    let partition = led_by(image, leader, id, based_on_epoch)?;
    if to == leader.id || !partition.isr.contains(&to) || !image.is_active(to) {
        return Err(Reason::NoEligibleLeader.because(format!("broker {to} cannot take over")));
    }
    Ok(vec![Record::Elect { partition: id, leader: to, election: Election::InSync }])
}

/// A leader whose disk has stalled gives away every partition that somebody else can take (rule 20).
pub fn hand_over_all(image: &Image, leader: Actor) -> Proposed {
    leader.current(image)?;
    let led = image.partitions().filter(|(_, state)| state.leader == Some(leader.id));
    let elections = led.filter_map(|(partition, state)| {
        let to = state.isr.iter().copied().find(|id| *id != leader.id && image.is_active(*id))?;
        Some(Record::Elect { partition, leader: to, election: Election::InSync })
    });
    Ok(elections.collect())
}

/// A replica that is damaged stops counting as a copy, unless it is the only one that could lead.
pub fn disown(image: &Image, actor: Actor, id: PartitionId, harm: Harm) -> Proposed {
    actor.current(image)?;
    let partition = find(image, id)?;
    if !partition.can_spare(actor.id, harm, image) {
        return Err(Reason::NoEligibleLeader.because("no other replica holds the committed records"));
    }
    Ok(vec![Record::Disown { partition: id, broker: actor.id }])
}

/// A replica says where its log ends, as of the leaderless `leader_epoch` (rule 19).
pub fn report_log_end(image: &Image, actor: Actor, id: PartitionId, leader_epoch: i32, end: LogEnd) -> Proposed {
    actor.check_active(image)?;
    let partition = find(image, id)?;
    let asked = partition.leader.is_none()
        && partition.leader_epoch == leader_epoch
        && end.broker == actor.id
        && partition.replicas.contains(&actor.id)
        && partition.log_ends.iter().all(|known| known.broker != actor.id);
    if !asked {
        return Err(Reason::Stale.because("the partition is not waiting for this broker"));
    }
    Ok(vec![Record::ReportLogEnd { partition: id, end }])
}

/// For a partition that has waited long enough, since `leader_epoch` began, for answers that do not come.
pub fn recover_after_waiting(image: &Image, id: PartitionId, leader_epoch: i32) -> Proposed {
    let partition = find(image, id)?;
    let Some(topic) = image.topics.get(&id.topic) else { return Ok(Vec::new()) };
    if partition.leader.is_some() || partition.leader_epoch != leader_epoch {
        return Ok(Vec::new());
    }
    let config = image.topic_config(&topic.configs);
    match partition.best_log_end() {
        Some(best) if partition.is_undoubted(best.broker) && config.durability == Durability::Disk => {
            Ok(vec![Record::Elect { partition: id, leader: best.broker, election: Election::Recovered }])
        }
        _ if config.unclean_leader_election => elect_unclean(image, id),
        _ => Ok(Vec::new()),
    }
}

pub fn elect_preferred(image: &Image, id: PartitionId) -> Proposed {
    let partition = find(image, id)?;
    match partition.preferred_leader() {
        preferred if preferred == partition.leader => {
            Err(Reason::ElectionNotNeeded.because("the preferred replica leads already"))
        }
        Some(leader) if partition.isr.contains(&leader) && image.is_active(leader) => {
            Ok(vec![Record::Elect { partition: id, leader, election: Election::InSync }])
        }
        _ => Err(Reason::PreferredLeaderUnavailable.because("the preferred replica is not in sync")),
    }
}

/// Gives a leaderless partition to the best replica that is running, whatever that loses.
pub fn elect_unclean(image: &Image, id: PartitionId) -> Proposed {
    let partition = find(image, id)?;
    if partition.leader.is_some() {
        return Err(Reason::ElectionNotNeeded.because("the partition has a leader"));
    }
    // A member of the quorum that runs and has not answered is damaged. What is left of it beats an empty log.
    let silent =
        |broker: &BrokerId| image.is_active(*broker) && partition.log_ends.iter().all(|end| end.broker != *broker);
    let best = partition.best_log_end();
    let leader = (best.filter(|end| end.offset > 0).map(|end| end.broker))
        .or_else(|| partition.quorum.iter().copied().find(silent))
        .or(best.map(|end| end.broker))
        .or_else(|| partition.replicas.iter().copied().find(|broker| image.is_active(*broker)))
        .ok_or_else(|| Reason::NoEligibleLeader.because("none of the partition's replicas is running"))?;
    Ok(vec![Record::Elect { partition: id, leader, election: Election::Unclean }])
}

/// Moves a partition to `target`. `None` cancels the move under way, by moving back.
pub fn reassign(image: &Image, id: PartitionId, target: Option<&BrokerList>) -> Proposed {
    let partition = find(image, id)?;
    let target = match (target, &partition.reassignment) {
        (Some(target), _) => check_replicas(image, target).map(|()| target)?,
        (None, Some(moving)) => &moving.origin,
        (None, None) => return Err(Reason::NoReassignment.because("the partition is not being moved")),
    };
    let heading_for = partition.reassignment.as_ref().map_or(&partition.replicas, |moving| &moving.target);
    Ok((heading_for != target)
        .then(|| Record::Reassign { partition: id, target: target.clone() })
        .into_iter()
        .collect())
}

//! The changes to the metadata image that disrupt no broker: its settings, its size, where replicas are, its format.

use taffrail_metadata::{BrokerId, Image, proposals};

use super::sites::Sites;
use super::{Finding, Obstacle, Step};
use crate::applied::Applied;
use crate::head::Proposal;

/// Returns the step, and the image as it will be afterwards.
pub(super) fn declare(image: &Image, applied: &Applied) -> (Option<Step>, Image) {
    let proposal = Proposal::Declare { brokers: applied.settings.replicas, settings: applied.settings.declared() };
    let (records, mut after) = (proposal.run(image).unwrap_or_default(), image.clone());
    records.iter().for_each(|record| after.apply(record));
    ((!records.is_empty()).then_some(Step::Propose(proposal)), after)
}

#[derive(Default)]
pub(super) struct Moves {
    pub steps: Vec<Step>,
    pub activity: Option<Obstacle>,
    pub partitions: usize,
}

pub(super) fn moves(image: &Image, applied: &Applied, sites: &Sites) -> Moves {
    let mut moves = Moves::default();
    let mut note = |reason, message| {
        moves.activity.get_or_insert(Obstacle::Waiting(Finding::new(reason, message)));
    };
    let removed = image.brokers.keys().copied().chain(image.admitted).map(BrokerId::unsigned_abs);
    if let Some(id) = removed.filter(|id| *id >= applied.brokers()).max() {
        match proposals::unregister(image, id as BrokerId) {
            Ok(_) => moves.steps.push(Step::Propose(Proposal::Unregister(id))),
            Err(refusal) => note("ScalingIn", format!("Waiting, because {refusal}")),
        }
    }

    let Some(partitions) = proposals::partitions_to_move(image) else { return moves };
    let is_growing = (1..applied.settings.replicas as usize).contains(&image.balanced_racks.len());
    let reason = match applied.leaving {
        0 if is_growing => "ScalingOut",
        0 => "Rebalancing",
        _ => "ScalingIn",
    };
    // While a roll brings new racks, any moves would have to be made again.
    let rack_is_due = |(id, rack): (BrokerId, Option<String>)| {
        let wanted = sites.known.get(&id.unsigned_abs()).and_then(|site| site.rack.clone());
        image.is_active(id) && rack != wanted
    };
    let mut progress = format!("Partitions left to move: {partitions}");
    if let Some((id, _)) = image.partitions().find(|(_, state)| state.reassignment.is_some() && state.leader.is_none())
    {
        progress += &format!(". {} has no leader to copy from", image.partition_name(id));
    }
    match proposals::rebalance(image) {
        Err(refusal) if partitions > 0 || is_growing => note(reason, format!("{progress}. Waiting, because {refusal}")),
        Err(_) => {}
        Ok(_) if image.racks().into_iter().any(rack_is_due) => {
            note(reason, format!("{progress}. Waiting for the brokers' new racks"))
        }
        Ok(records) => {
            moves.steps.extend((!records.is_empty()).then_some(Step::Propose(Proposal::Rebalance)));
            if partitions > 0 {
                note(reason, progress);
            }
        }
    }
    Moves { partitions, ..moves }
}

/// For when no roll is under way: until then, the brokers' registrations may be of an image that is on its way out.
pub(super) fn format_level(image: &Image, applied: &Applied) -> Result<Option<Step>, Obstacle> {
    let Some(level) = applied.settings.format_level else { return Ok(None) };
    let proposal = Proposal::RaiseFormatLevel(level);
    match proposal.run(image) {
        Ok(records) => Ok((!records.is_empty()).then_some(Step::Propose(proposal))),
        Err(refusal) => {
            let message = format!("spec.formatLevel is {level}, but {refusal}. The rest of the spec is applied");
            Err(Obstacle::Blocked(Finding::new("FormatLevelUnsupported", message)))
        }
    }
}

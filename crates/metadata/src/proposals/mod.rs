//! Pure functions from an image to the records that change it. The store re-runs them until a swap lands, so what
//! they check holds at the moment their records apply (rule 1).

mod access;
mod brokers;
mod configs;
mod gate;
mod leadership;
mod scaling;
mod topics;

pub use access::{add_acl, delete_credential, set_credential, set_quota};
pub use brokers::{
    Actor, PRODUCER_ID_BLOCK, VolumeEvidence, confirm_deletions, fence_expired, fence_refused, register,
    reserve_producer_ids, resign, stop, unfence,
};
pub use configs::{ConfigEdit, alter_broker_configs, alter_group_configs, alter_topic_configs, declare, declare_more};
pub use gate::{Disruption, admit, check_volume_is_spare, has_caught_up, release, unregister};
pub use leadership::{
    change_isr, confirm_synced, disown, elect_preferred, elect_unclean, hand_over, hand_over_all, reassign,
    recover_after_waiting, report_log_end,
};
pub use scaling::{
    MAX_CONCURRENT_MOVES, check_topics_fit, partitions_to_move, raise_format_level, rebalance, resize,
    set_replication_factor,
};
pub use topics::{Layout, add_partitions, create_topic, delete_topic};

use crate::{BrokerList, Image, Reason, Record, Refusal};

pub type Proposed = Result<Vec<Record>, Refusal>;

fn check_replicas(image: &Image, replicas: &BrokerList) -> Result<(), Refusal> {
    let known = image.assignable_brokers();
    if replicas.is_empty() {
        return Err(Reason::InvalidAssignment.because("a partition needs at least one replica"));
    }
    for (position, broker) in replicas.iter().enumerate() {
        if !known.contains(broker) {
            return Err(Reason::InvalidAssignment.because(format!("there is no broker {broker}")));
        }
        if replicas[..position].contains(broker) {
            return Err(Reason::InvalidAssignment.because(format!("broker {broker} is named twice for one partition")));
        }
    }
    Ok(())
}

//! From a standing to the resource's status. Pure, and the same facts give the same status.

use k8s_openapi::jiff::Timestamp;

use super::claim::{Claim, Users};
use super::crd::KafkaUserStatus;
use super::grants::principal;
use super::password::secret_name;
use super::plan::Standing;
use crate::claims::{Claimant, Progress, conditions};
use crate::crd::SecretRef;

const ACLS_ARE_OFF: &str = "the ACLs bind nobody until the KafkaCluster has spec.authorization";

pub fn build(claim: &Claim, standing: &Standing, enforces_acls: bool, now: Timestamp) -> KafkaUserStatus {
    let earlier = &claim.status;
    let mut conditions = conditions(claim, &earlier.conditions, &standing.progress, standing.conflict.as_deref(), now);
    let (principal, secret_ref) = match &claim.wanted {
        Ok(wanted) if standing.progress == Progress::AsWanted => {
            if !enforces_acls && !wanted.grants.acls.is_empty() {
                conditions[0].message = ACLS_ARE_OFF.to_owned();
            }
            (Some(principal(&claim.subject)), wanted.has_password().then(|| SecretRef { name: secret_name(claim) }))
        }
        _ if standing.is_owner && Users::holds(claim) => (earlier.principal.clone(), earlier.secret_ref.clone()),
        _ => (None, None),
    };
    KafkaUserStatus { observed_generation: claim.generation, conditions, principal, secret_ref }
}

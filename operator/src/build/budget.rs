use serde_json::json;

use super::Manifest;
use crate::kind::Kind;
use crate::names::{CLUSTER_LABEL, Cluster, POD_NAME_LABEL};

/// What evictions may do. It is the gate of rule 23, in the only form that they consult.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    /// Any one pod may go.
    Open,
    /// None may, apart from the broker that the budget leaves out.
    Closed { except: Option<u32> },
}

impl Budget {
    pub fn manifest(self, cluster: &Cluster) -> Manifest {
        let mut spec = json!({
            "maxUnavailable": u8::from(self == Budget::Open),
            "selector": {"matchLabels": {CLUSTER_LABEL: cluster.name}},
        });
        if let Budget::Closed { except: Some(id) } = self {
            spec["selector"]["matchExpressions"] =
                json!([{"key": POD_NAME_LABEL, "operator": "NotIn", "values": [cluster.pod(id)]}]);
        }
        Manifest::owned(cluster, Kind::PodDisruptionBudget, cluster.budget(), json!({"spec": spec}))
    }
}

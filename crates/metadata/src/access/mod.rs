//! Who may come in, do what, and how fast.

mod acl;
mod quota;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::acl::{Acl, AclEntry, Acls, CLUSTER_NAME, Operation, Pattern, Permission, ResourceKind, WILDCARD};
pub use self::quota::{Entity, Flow, Quotas, Subject};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// By user name. No user has none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub credentials: BTreeMap<String, BTreeMap<Scram, SealedCredential>>,
    /// The image's sequence when each of those users was made. It tells one from an earlier user of the same name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub made_at: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Acls::is_empty")]
    pub acls: Acls,
    #[serde(default, skip_serializing_if = "Quotas::is_empty")]
    pub quotas: Quotas,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scram {
    Sha256,
    Sha512,
}

/// Encrypted with a key that follows from the cluster's secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedCredential(pub String);

impl Scram {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }
}

impl Access {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn set_credential(
        &mut self,
        user: &str,
        scram: Scram,
        sealed: Option<&SealedCredential>,
        sequence: u64,
    ) {
        let mut own = self.credentials.remove(user).unwrap_or_default();
        own.remove(&scram);
        own.extend(sealed.map(|sealed| (scram, sealed.clone())));
        if own.is_empty() {
            self.made_at.remove(user);
        } else {
            self.made_at.entry(user.to_owned()).or_insert(sequence);
            self.credentials.insert(user.to_owned(), own);
        }
    }
}

//! All that an image gives one user, and the records that make it something else. Pure.

use std::collections::{BTreeMap, BTreeSet};

use taffrail_metadata::proposals::{self, Proposed};
use taffrail_metadata::{Access, Acl, Entity, Flow, Image, Record, Refusal, Scram, SealedCredential, Subject};

const PRINCIPAL_PREFIX: &str = "User:";

pub fn principal(user: &str) -> String {
    format!("{PRINCIPAL_PREFIX}{user}")
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grants {
    pub credentials: BTreeMap<Scram, SealedCredential>,
    pub acls: BTreeSet<Acl>,
    /// Those for the user as a whole. One that also names a client id is left to the Kafka API.
    pub quotas: BTreeMap<Flow, u64>,
}

impl Grants {
    /// Of every user that has any.
    pub fn by_user(access: &Access) -> BTreeMap<&str, Self> {
        let mut users: BTreeMap<&str, Self> = BTreeMap::new();
        for (user, credentials) in &access.credentials {
            users.entry(user).or_default().credentials = credentials.clone();
        }
        for (kind, pattern, name, entries) in access.acls.iter() {
            for entry in entries {
                let Some(user) = entry.principal.strip_prefix(PRINCIPAL_PREFIX) else { continue };
                let acl = Acl { kind, pattern, name: name.to_owned(), entry: entry.clone() };
                users.entry(user).or_default().acls.insert(acl);
            }
        }
        for (entity, flow, rate) in access.quotas.all() {
            if let Entity { user: Subject::Named(user), client: Subject::Absent } = entity {
                users.entry(user).or_default().quotas.insert(*flow, *rate);
            }
        }
        users
    }

    /// Changes `image` record by record, so that its limits count them all. After a refusal it is half changed.
    pub fn change_to(&self, wanted: &Self, user: &str, image: &mut Image) -> Result<Vec<Record>, Refusal> {
        let mut all = Vec::new();
        let mut run = |proposal: &dyn Fn(&Image) -> Proposed| -> Result<(), Refusal> {
            let records = proposal(image)?;
            records.iter().for_each(|record| image.apply(record));
            all.extend(records);
            Ok(())
        };
        for scram in Scram::ALL.into_iter().filter(|scram| self.credentials.get(scram) != wanted.credentials.get(scram))
        {
            run(&|image| match wanted.credentials.get(&scram) {
                Some(sealed) => proposals::set_credential(image, user, scram, sealed.clone()),
                None => proposals::delete_credential(image, user, scram),
            })?;
        }
        for acl in self.acls.difference(&wanted.acls) {
            run(&|_| Ok(vec![Record::RemoveAcl(Box::new(acl.clone()))]))?;
        }
        for acl in wanted.acls.difference(&self.acls) {
            run(&|image| proposals::add_acl(image, acl))?;
        }
        let entity = Entity { user: Subject::Named(user.to_owned()), client: Subject::Absent };
        for flow in [Flow::Produce, Flow::Fetch] {
            run(&|image| proposals::set_quota(image, &entity, flow, wanted.quotas.get(&flow).copied()))?;
        }
        Ok(all)
    }

    /// What that change does, in words that follow "Had to".
    pub fn deeds(&self, wanted: &Self) -> Vec<String> {
        let (added, removed) = (wanted.acls.difference(&self.acls).count(), self.acls.difference(&wanted.acls).count());
        let acls = |count| if count == 1 { "1 ACL".to_owned() } else { format!("{count} ACLs") };
        let verb = if wanted.credentials.is_empty() { "remove" } else { "set" };
        let deeds = [
            (self.credentials != wanted.credentials).then(|| format!("{verb} the password")),
            (added > 0).then(|| format!("add {}", acls(added))),
            (removed > 0).then(|| format!("remove {}", acls(removed))),
            (self.quotas != wanted.quotas).then(|| "change the quotas".to_owned()),
        ];
        deeds.into_iter().flatten().collect()
    }
}

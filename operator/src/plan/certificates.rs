//! What the brokers' Secret of certificates should hold.
//!
//! Pods mount only that Secret, never a user's. So they go on with the last good copy of one that is deleted or broken,
//! also through a restart, and a listener can change its source with none.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use taffrail_metadata::BrokerId;

use super::sites::Sites;
use super::{Finding, Step};
use crate::applied::{Applied, Settings};
use crate::crd::{Listener, SecretRef};
use crate::kind::Kind;
use crate::names::{Cluster, client_authorities_key, identity_key};
use crate::observe::{Observed, Origin};
use crate::secrets::Files;
use crate::tls::{self, Authorities, host_name};

/// All that is decided. Only the new keys are left to chance.
#[derive(Debug, PartialEq)]
pub struct Renewal {
    /// Those that stay. `None` unless a listener uses the operator's CA.
    authorities: Option<Authorities>,
    /// The brokers' files that are copied or kept.
    files: Files,
    /// By listener: the hosts of its new certificate, and why it gets one.
    issue: BTreeMap<String, (BTreeSet<String>, &'static str)>,
}

impl Renewal {
    /// The Secrets by name, in the order to write them: a CA is stored before it is trusted, and trusted before it signs.
    pub fn carry_out(&self, cluster: &Cluster, now: Timestamp) -> anyhow::Result<Vec<(String, Files)>> {
        let (mut secrets, mut files) = (Vec::new(), self.files.clone());
        if let Some(mut authorities) = self.authorities.clone() {
            if authorities.needs_successor(now) {
                authorities.add_successor(&cluster.name, now)?;
            }
            for (listener, (hosts, _)) in &self.issue {
                files.0.insert(identity_key(listener), authorities.issue(&cluster.name, hosts, now)?.into());
            }
            secrets.push((cluster.ca_key_secret(), authorities.encode()));
            secrets.push((cluster.ca_secret(), authorities.published()));
        }
        secrets.push((cluster.certificates_secret(), files));
        Ok(secrets)
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.issue.iter().map(|(listener, (_, why))| format!("Listener {listener} has a new certificate: {why}"))
    }
}

/// A spec is accepted only with all its Secrets.
pub(super) fn check(observed: &Observed, wanted: &Settings) -> Result<(), Finding> {
    let own_ca = wanted.listeners.iter().find(|listener| listener.uses_own_ca());
    let own_fault = own_ca.and_then(|listener| {
        let (fault, name) = (authorities(observed).err()?, observed.cluster.ca_key_secret());
        let field = format!("spec.listeners[{}].tls", listener.name);
        Some(format!("{field}: in Secret {name}, {fault}. Restore it, or delete it to get a new CA"))
    });
    let mut copies = wanted.listeners.iter().flat_map(|listener| copies(observed, listener));
    match own_fault.or_else(|| copies.find_map(|(_, copy)| copy.err())) {
        Some(fault) => Err(Finding::new("SecretUnusable", fault)),
        None => Ok(()),
    }
}

fn ours<'a>(observed: &'a Observed, name: &str) -> Option<&'a Files> {
    observed.find(Kind::Secret, name).filter(|found| found.origin == Origin::Ours)?;
    observed.secrets.get(name)
}

fn authorities(observed: &Observed) -> Result<Authorities, String> {
    ours(observed, &observed.cluster.ca_key_secret()).map_or(Ok(Authorities::default()), Authorities::decode)
}

/// The listener's files that come from a user's Secret, each with its key. An error names the field.
fn copies(observed: &Observed, listener: &Listener) -> Vec<(String, Result<String, String>)> {
    let copy = |field: &str, SecretRef { name }: &SecretRef, read: &dyn Fn(&Files) -> Result<String, String>| {
        let found = observed.secrets.get(name).ok_or(format!("there is no Secret {name} in this namespace"));
        let file = found.and_then(|files| read(files).map_err(|fault| format!("in Secret {name}, {fault}")));
        file.map_err(|fault| format!("spec.listeners[{}].{field}: {fault}", listener.name))
    };
    let identity = listener.supplied_certificate().map(|secret| {
        (identity_key(&listener.name), copy("tls.secretRef", secret, &|files| tls::identity(files, observed.now)))
    });
    let clients = listener.client_ca().map(|secret| {
        let file = copy("authentication.clientCASecretRef", secret, &tls::client_authorities);
        (client_authorities_key(&listener.name), file)
    });
    identity.into_iter().chain(clients).collect()
}

/// `None` if the Secrets are as they should be.
pub(super) fn renewal(observed: &Observed, applied: &Applied, sites: &Sites) -> Option<Renewal> {
    let (cluster, now, listeners) = (&observed.cluster, observed.now, &applied.settings.listeners);
    let stored = ours(observed, &cluster.certificates_secret()).cloned().unwrap_or_default();
    let mut files = stored.clone();
    // A container of an earlier revision reads its listeners' files again whenever it starts.
    if observed.is_at(&applied.revision) {
        files.0.retain(|key, _| listeners.iter().any(|listener| is_file_of(listener, key)));
    }
    let copies = listeners.iter().flat_map(|listener| copies(observed, listener));
    files.0.extend(copies.filter_map(|(key, copy)| Some((key, copy.ok()?.into()))));

    let own = || listeners.iter().filter(|listener| listener.uses_own_ca());
    let authorities = own().next().and_then(|_| authorities(observed).ok()).map(|all| all.without_expired(now));
    let due = |listener: &Listener| {
        let hosts = hosts(observed, applied, sites, listener);
        let why = authorities.as_ref()?.why_to_issue(stored.get(&identity_key(&listener.name)), &hosts, now)?;
        Some((listener.name.clone(), (hosts, why)))
    };
    let issue: BTreeMap<_, _> = own().filter_map(due).collect();
    let ca_is_due = authorities.as_ref().is_some_and(|all| {
        all.needs_successor(now)
            || ours(observed, &cluster.ca_key_secret()) != Some(&all.encode())
            || ours(observed, &cluster.ca_secret()) != Some(&all.published())
    });
    (ca_is_due || !issue.is_empty() || files != stored).then_some(Renewal { authorities, files, issue })
}

fn is_file_of(listener: &Listener, key: &str) -> bool {
    (listener.tls.is_some() && key == identity_key(&listener.name))
        || (listener.client_ca().is_some() && key == client_authorities_key(&listener.name))
}

/// Every name and address under which a client may reach the listener.
fn hosts(observed: &Observed, applied: &Applied, sites: &Sites, listener: &Listener) -> BTreeSet<String> {
    let (cluster, namespace) = (&observed.cluster, &observed.cluster.namespace);
    let bootstrap = cluster.bootstrap_service();
    let mut hosts = vec![bootstrap.clone(), format!("{bootstrap}.{namespace}"), cluster.host(&bootstrap)];
    hosts.push(format!("{}.cluster.local", cluster.host(&bootstrap)));
    hosts.extend((0..applied.brokers()).map(|id| cluster.host(&cluster.broker_service(id))));
    if listener.is_external() {
        hosts.extend(listener.bootstrap.iter().filter_map(|bootstrap| bootstrap.host.clone()));
        hosts.extend(listener.brokers.iter().filter_map(|broker| broker.host.clone()));
        let services = observed.services.values().filter(|service| service.listener == listener.name);
        hosts.extend(services.filter_map(|service| service.ingress.clone()));
        // Until it restarts, a broker advertises the address that it registered with.
        let brokers =
            observed.image().into_iter().flat_map(|image| image.brokers.range(..applied.brokers() as BrokerId));
        let registered = brokers.map(|(_, broker)| &broker.registration.listeners);
        let endpoints = sites.known.values().map(|site| &site.listeners).chain(registered);
        hosts.extend(endpoints.filter_map(|endpoints| Some(endpoints.get(&listener.name)?.host.clone())));
    }
    // One that no certificate can name must not cost the others theirs.
    hosts.iter().filter(|host| host.is_ascii()).map(|host| host_name(host)).collect()
}

/// A kubelet refreshes a pod's Secrets at once when the pod changes, and otherwise only after a minute or more.
pub(super) fn reminders(observed: &Observed, applied: &Applied) -> Vec<Step> {
    let secret = observed.find(Kind::Secret, &observed.cluster.certificates_secret());
    let Some(version) = secret.filter(|_| applied.settings.has_tls()).map(|found| &found.resource_version) else {
        return Vec::new();
    };
    let behind = observed.pods.iter().filter(|(_, pod)| !pod.stopping && pod.certificates.as_ref() != Some(version));
    behind.map(|(id, _)| Step::Remind { pod: observed.cluster.pod(*id), version: version.clone() }).collect()
}

/// The Secret in whose `ca.crt` a listener's clients find whom to trust.
pub fn ca_secret(observed: &Observed, listener: &Listener) -> Option<SecretRef> {
    let own = listener.uses_own_ca().then(|| SecretRef { name: observed.cluster.ca_secret() });
    let secret = own.or(listener.supplied_certificate().cloned())?;
    let published = observed.secrets.get(&secret.name)?.get(tls::AUTHORITIES)?;
    (!published.is_empty()).then_some(secret)
}

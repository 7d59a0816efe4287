//! What each broker is told of its place: its rack, and its addresses for clients outside Kubernetes.

use std::collections::BTreeMap;

use taffrail_metadata::{Endpoint, Site};

use super::{Finding, Obstacle};
use crate::applied::{Applied, Settings};
use crate::crd::{Listener, ListenerType};
use crate::observe::Observed;

#[derive(Debug, Default)]
pub(super) struct Sites {
    pub known: BTreeMap<u32, Site>,
    /// What a broker's site lacks. Restarting that broker would gain nothing.
    pub faults: BTreeMap<u32, Obstacle>,
}

pub(super) fn work_out(observed: &Observed, applied: &Applied) -> Sites {
    let mut sites = Sites::default();
    for id in (0..applied.brokers()).filter(|_| applied.settings.needs_sites()) {
        if let Some((site, fault)) = site_of(observed, &applied.settings, id) {
            sites.known.insert(id, site);
            sites.faults.extend(fault.map(|fault| (id, fault)));
        }
    }
    sites
}

/// What was known of a node is kept while the pod is away, so that it can return there without the operator.
fn site_of(observed: &Observed, settings: &Settings, id: u32) -> Option<(Site, Option<Obstacle>)> {
    let (pod, earlier) = (observed.pods.get(&id), observed.site(id));
    let mut site = match pod.and_then(|pod| pod.node.clone()) {
        Some(node) => earlier.filter(|earlier| earlier.node == node).unwrap_or(Site { node, ..Site::default() }),
        None => earlier?,
    };
    let node = observed.nodes.get(&site.node);
    let readable = node.and_then(|node| node.as_ref().ok());
    let fresh_address = readable.and_then(|node| node.address.clone());
    site.node_address = fresh_address.or(site.node_address).or_else(|| pod?.host_ip.clone());

    let mut fault = None;
    if let Some(key) = settings.rack.as_ref().map(|rack| &rack.topology_key) {
        site.rack =
            readable.and_then(|node| node.labels.get(key).filter(|rack| !rack.is_empty())).cloned().or(site.rack);
        let cause = match node {
            Some(Ok(node)) if node.labels.get(key).is_none_or(String::is_empty) => {
                Some(format!("node {} has no such label: add it, or correct the key", site.node))
            }
            Some(Err(refusal)) if site.rack.is_none() => Some(format!("the operator {refusal}")),
            _ => None,
        };
        let finding = |cause| Finding::new("RackUnknown", format!("spec.rack.topologyKey is {key}, but {cause}"));
        fault = cause.map(finding).map(Obstacle::Blocked);
    } else {
        site.rack = None;
    }

    (site.listeners, site.complete) = (BTreeMap::new(), true);
    for listener in settings.listeners.iter().filter(|listener| listener.is_external()) {
        if let Some(endpoint) = advertised(observed, listener, id, &site) {
            site.listeners.insert(listener.name.clone(), endpoint);
            continue;
        }
        site.complete = false;
        let service = observed.cluster.external_service(&listener.name, Some(id));
        let message = format!(
            "Waiting for an address for Service {service}. \
             If nothing gives it one, set spec.listeners[{}].brokers[].host",
            listener.name
        );
        fault.get_or_insert(Obstacle::Waiting(Finding::new("AddressPending", message)));
    }
    Some((site, fault))
}

fn advertised(observed: &Observed, listener: &Listener, id: u32, site: &Site) -> Option<Endpoint> {
    let given = listener.broker(id);
    let service = observed.services.get(&observed.cluster.external_service(&listener.name, Some(id)));
    let (host, port) = match listener.type_ {
        ListenerType::LoadBalancer => (service.and_then(|service| service.ingress.clone()), Some(listener.port)),
        _ => (site.node_address.clone(), given.node_port.or(service.and_then(|service| service.node_port))),
    };
    Some(Endpoint { host: given.host.or(host)?, port: given.port.or(port)? })
}

/// What clients of a listener put in `bootstrap.servers`, once that is known.
pub fn bootstrap_servers(observed: &Observed, listener: &Listener) -> Option<String> {
    const MAX_HOSTS: usize = 3;
    let cluster = &observed.cluster;
    let given = listener.bootstrap.as_ref().and_then(|bootstrap| bootstrap.host.clone());
    let service = observed.services.get(&cluster.external_service(&listener.name, None));
    let (mut hosts, port) = match listener.type_ {
        ListenerType::Internal => return Some(cluster.address(&cluster.bootstrap_service(), listener.port)),
        ListenerType::LoadBalancer => (vec![given.or(service?.ingress.clone())?], listener.port),
        ListenerType::NodePort => {
            // A node that has a broker answers under either traffic policy.
            let host_of = |id: &u32| Some(observed.site(*id)?.listeners.remove(&listener.name)?.host);
            let of_brokers = || observed.pods.keys().filter_map(host_of).collect();
            (given.map_or_else(of_brokers, |host| vec![host]), service?.node_port?)
        }
    };
    hosts.sort();
    hosts.dedup();
    let servers: Vec<_> = hosts.into_iter().take(MAX_HOSTS).map(|host| Endpoint { host, port }.to_string()).collect();
    (!servers.is_empty()).then(|| servers.join(","))
}

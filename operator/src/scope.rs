use std::collections::BTreeSet;

use kube::api::ApiResource;
use kube::{Api, Client, Resource};

/// Each scope has watches of its own, and each watch is a connection to the API server.
const MAX_NAMESPACES: usize = 50;

/// Where one set of watches looks. A Role allows no watch over several namespaces, so each is a scope of its own.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    AllNamespaces,
    Namespace(String),
}

impl Scope {
    /// No names mean all namespaces.
    pub fn of(namespaces: &[String]) -> Result<Vec<Self>, String> {
        let names: BTreeSet<&str> = namespaces.iter().map(|name| name.trim()).collect();
        if let Some(name) = names.iter().find(|name| !is_dns_label(name)) {
            return Err(format!("{name:?} is not the name of a namespace"));
        }
        match names.len() {
            0 => Ok(vec![Self::AllNamespaces]),
            1..=MAX_NAMESPACES => Ok(names.into_iter().map(|name| Self::Namespace(name.to_owned())).collect()),
            count => Err(format!("{count} namespaces are named, and the limit is {MAX_NAMESPACES}: watch all instead")),
        }
    }

    pub(crate) fn api<K>(&self, client: &Client, resource: &ApiResource) -> Api<K>
    where
        K: Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
    {
        match self {
            Self::AllNamespaces => Api::all_with(client.clone(), resource),
            Self::Namespace(name) => Api::namespaced_with(client.clone(), name, resource),
        }
    }
}

fn is_dns_label(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&name.len()) && name.bytes().all(allowed) && name.trim_matches('-') == name
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(names: &[&str]) -> Result<Vec<Scope>, String> {
        Scope::of(&names.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>())
    }

    #[test]
    fn a_namespace_is_watched_once() {
        assert_eq!(of(&[]), Ok(vec![Scope::AllNamespaces]));
        assert_eq!(of(&["b", " a", "b"]), Ok(vec![Scope::Namespace("a".into()), Scope::Namespace("b".into())]));
    }

    #[test]
    fn a_bad_name_never_widens_the_scope() {
        for name in ["", "*", "a/b", "Shop", "-a"] {
            assert_eq!(of(&[name]), Err(format!("{name:?} is not the name of a namespace")));
        }
        let many: Vec<_> = (0..51).map(|number| format!("n{number}")).collect();
        assert!(Scope::of(&many).unwrap_err().contains("the limit is 50"));
    }
}

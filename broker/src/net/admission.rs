//! How many connections clients may have, in all and from one address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Debug)]
pub struct ConnectionLimits {
    pub in_all: usize,
    pub per_address: usize,
    pub overrides: HashMap<IpAddr, usize>,
}

pub struct Admission {
    limits: ConnectionLimits,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    in_all: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// Counts a connection for as long as it lives.
pub(super) struct Admitted(Arc<Admission>, IpAddr);

impl Admission {
    pub fn new(limits: ConnectionLimits) -> Self {
        Self { limits, open: Mutex::default() }
    }

    /// A refusal names the setting whose limit is reached.
    pub(super) fn admit(self: &Arc<Self>, address: IpAddr) -> Result<Admitted, &'static str> {
        let (limits, open) = (&self.limits, &mut *self.open.lock());
        let from_there = open.by_address.get(&address).copied().unwrap_or(0);
        if from_there >= limits.overrides.get(&address).copied().unwrap_or(limits.per_address) {
            return Err("max.connections.per.ip");
        }
        if open.in_all >= limits.in_all {
            return Err("max.connections");
        }
        open.in_all += 1;
        open.by_address.insert(address, from_there + 1);
        Ok(Admitted(self.clone(), address))
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let open = &mut *self.0.open.lock();
        open.in_all -= 1;
        if let Some(others @ 1..) = open.by_address.remove(&self.1).map(|count| count - 1) {
            open.by_address.insert(self.1, others);
        }
    }
}

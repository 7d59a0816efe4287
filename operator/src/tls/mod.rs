//! Keys and certificates: checking those that users supply, and making our own. No I/O, and no clock but `now`.

mod authority;
mod pem;
#[cfg(test)]
pub mod tests;

pub use authority::{Authorities, host_name};
pub use pem::{client_authorities, identity};

/// The keys of a Secret in cert-manager's layout.
pub const KEY: &str = "tls.key";
pub const CHAIN: &str = "tls.crt";
pub const AUTHORITIES: &str = "ca.crt";

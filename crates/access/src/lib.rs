//! Who a client is, and what it may do. No I/O and no clock.

mod credential;
mod meters;
mod principal;
mod rights;
pub mod sasl;
mod vault;

pub use credential::{Credential, CredentialError, DEFAULT_ITERATIONS};
pub use meters::{Allowance, Meters};
pub use principal::Principal;
pub use rights::{Policy, Resource, Rights};
pub use vault::Vault;

/// The kernel's generator cannot fail once it has been seeded at boot.
fn random<const N: usize>() -> [u8; N] {
    ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the kernel gives random bytes").expose()
}

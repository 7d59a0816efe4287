//! Encryption and logins on client ports.

mod listener;
mod session;
mod tls;
mod users;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use listener::{Listener, Protocol};
pub use session::{Framing, Session, Turn};
pub use users::add_users;

#[expect(deprecated, reason = "the other provider adds post-quantum key exchange, and a large C library to the build")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

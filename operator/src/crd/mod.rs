//! The resources that users write, and the CustomResourceDefinitions generated from them.

mod listener;
mod manifests;
mod quantity;
mod security;
mod spec;
mod status;

pub use listener::*;
pub use manifests::manifests;
pub use quantity::Quantity;
pub use security::*;
pub use spec::*;
pub use status::*;

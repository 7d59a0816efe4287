//! The resources that users write, and the CustomResourceDefinitions generated from them.

mod manifests;
mod quantity;
mod spec;
mod status;

pub use manifests::manifests;
pub use quantity::Quantity;
pub use spec::*;
pub use status::*;

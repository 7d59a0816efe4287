//! The stored formats. `docs/metadata.md` describes them.

mod bundle;
mod frame;
mod head;
mod lineage;

pub use bundle::Bundle;
pub(crate) use bundle::Slot;
pub(crate) use head::{Chunks, Head};
pub(crate) use lineage::{Position, Restoration, Standing};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("the {what} is damaged: {cause}")]
    Damaged { what: &'static str, cause: String },
    #[error("the {what} has format version {version}, and this build reads only version {}", frame::VERSION)]
    UnknownVersion { what: &'static str, version: u16 },
    #[error("it has format level {0}, and this build supports levels 1 to {max}", max = taffrail_metadata::FORMAT_LEVEL)]
    UnknownLevel(u16),
    #[error("swap {sequence} holds a record that this build does not know: {cause}")]
    UnknownRecord { sequence: u64, cause: String },
    #[error("the {what} is larger than its limit of {limit_bytes} bytes")]
    TooLarge { what: &'static str, limit_bytes: usize },
}

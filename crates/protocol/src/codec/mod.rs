//! How values are laid out on the wire. Public only because [`messages!`](crate::messages!) expands to it.
//!
//! An API's later versions are *flexible*: lengths are unsigned varints holding the length plus one, and every
//! struct ends with a list of tagged fields. Before that, lengths are an `i16` for strings and an `i32` otherwise.

mod declare;
mod reader;
mod wire;
mod writer;

pub use reader::Reader;
pub use wire::{Prefix, Wire};
pub use writer::Writer;

/// The array elements that one request may hold, all its arrays together. A message decoded by itself has the same
/// budget. No element of a request exceeds 128 bytes, so a decoded request takes at most 64 MiB (growing vectors
/// included) besides its strings and byte fields, which are limited by the frame's size.
pub const MAX_REQUEST_ELEMENTS: usize = 1 << 18;
/// The limit on a request's longest string times its array elements. A name is copied, compared or quoted once for
/// each element under it, so that without this a small request could cost gigabytes. No legal topic name reaches it.
pub const MAX_REQUEST_EXPANSION_BYTES: usize = 1 << 28;
/// The budget of elements for a response, where each replica of each partition can be an element.
pub const MAX_RESPONSE_ELEMENTS: usize = 1 << 23;
/// Kafka's limit on a string, in every version. A longer one is refused by decoding, and cut short by encoding.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("{message} has no version {version}")]
    UnsupportedVersion { message: &'static str, version: i16 },
    #[error("API key {api_key} is not that of {expected}")]
    WrongApi { expected: &'static str, api_key: i16 },
    /// `field` is the last one that decoding reached, as `Struct.field`.
    #[error("malformed message at {field}: {fault}")]
    Malformed { field: &'static str, fault: Fault },
}

/// What is wrong with a malformed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the bytes end too soon")]
    Truncated,
    #[error("a varint exceeds 32 bits")]
    Varint,
    #[error("null is not allowed here")]
    Null,
    #[error("a string exceeds {MAX_STRING_BYTES} bytes")]
    StringTooLong,
    #[error("the arrays hold more elements than one message may")]
    TooManyElements,
    #[error("the arrays hold too many elements for a request with so long a string")]
    TooMuchExpansion,
}

//! Kafka's wire messages and record batches. No I/O.
//!
//! [`messages`](mod@messages) declares each API. A server reads a frame with [`RequestHeader::peek`] and
//! [`decode_request`], and answers with [`encode_response`]; a client uses [`encode_request`] and
//! [`decode_response`]. [`batch`] looks inside the records that Produce and Fetch carry.

pub mod batch;
#[doc(hidden)]
pub mod codec;
mod envelope;
mod error_code;
mod frame;
mod message;
pub mod messages;
#[cfg(test)]
mod tests;

pub use codec::{
    DecodeError, Fault, MAX_REQUEST_ELEMENTS, MAX_REQUEST_EXPANSION_BYTES, MAX_RESPONSE_ELEMENTS, MAX_STRING_BYTES,
};
pub use envelope::{RequestHeader, decode_request, decode_response, encode_request, encode_response};
pub use error_code::ErrorCode;
pub use frame::{Frame, Part, RecordSet};
pub use message::{Message, Request};

//! Kafka's wire messages and record batches. No I/O.

pub mod batch;
mod error_code;

pub use error_code::ErrorCode;

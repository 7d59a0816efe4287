//! The crate's tests, through its public interface.

mod appending;
mod compaction;
mod damage;
mod formats;
mod model;
mod producers;
mod reading;
mod recovery;
mod retention;
mod support;
mod syncing;
mod threads;

//! The crate's tests, through its public interface.

mod appending;
mod compaction;
mod damage;
mod formats;
mod full;
mod model;
mod producers;
mod quarantine;
mod reading;
mod recovery;
mod retention;
mod scrub;
mod support;
mod syncing;
mod threads;
mod transactions;

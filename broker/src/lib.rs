//! The Taffrail broker.
//!
//! [`replica`] and [`controller`] decide; they are state machines without I/O or a clock. `net`, `peer` and `api`
//! move bytes for them, `node` starts and stops one broker, and [`launch`] is the command line.

pub mod api;
mod auth;
mod broker;
pub mod clock;
pub mod controller;
mod data_dir;
mod group;
mod http;
mod joining;
pub mod launch;
mod limits;
pub mod metrics;
mod net;
mod node;
mod peer;
mod producer_ids;
pub mod replica;
mod settings;
mod vigil;

//! Replication: one state machine, the [`Engine`], owns every partition on this broker.
//!
//! It takes [`Input`]s and `now`, and returns [`Effect`]s. It reaches the disk only through the log's `Disk` trait,
//! and only for page-cache writes: syncs, cold reads and chores go out as jobs. [`EngineHandle`] runs it.

mod change;
mod context;
mod engine;
mod event;
mod follower;
mod handle;
mod handover;
mod hosting;
mod isr;
mod leader;
mod link;
mod message;
mod partition;
mod peers;
mod push;
mod refusals;
mod repair;
mod requests;
mod runner;
mod stopwatch;
mod tally;
#[cfg(test)]
mod tests;
mod throttle;
mod txn;
mod view;

pub use change::{Change, submit};
pub use context::partition_id;
pub use engine::Engine;
pub use event::{Acks, Direction, Effect, Input, Outcome, ReadDone, ReadJob, Reply, SessionId, Trim, Write};
pub use handle::EngineHandle;
pub use message::{Message, Payload, Progress};
pub use tally::Tally;
pub use txn::{Claim, GroupMarker, TxnInput, TxnMessage, Unreadable, replay};
pub use view::{Hosted, HostedTopic, Position, Serving, View, Watcher};

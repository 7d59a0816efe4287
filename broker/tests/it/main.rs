//! Real broker processes, spoken to at the wire level: what stock clients cannot show.

mod acls;
mod admin;
mod bad_batches;
mod bad_frames;
mod bounded_memory;
mod compatibility_doc;
mod configs;
mod connections;
mod failover;
mod fetch;
mod fetch_sessions;
mod idempotence;
mod limits;
mod metadata;
mod metrics_doc;
mod offsets;
mod peer_port;
mod produce;
mod quotas;
mod sasl;
mod support;
mod transaction_failover;
mod transactions;
mod versions;

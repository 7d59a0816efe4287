//! Runs Taffrail on Kubernetes.
//!
//! A pass over one KafkaCluster is `observe`, then `plan`, then `apply`. Only the two ends hold a client: `validate`,
//! `plan`, `build` and `status` are pure.

mod api;
mod applied;
mod apply;
mod build;
mod claims;
mod controller;
pub mod crd;
mod events;
mod head;
mod kind;
pub mod leader;
mod lean;
mod names;
mod observe;
mod plan;
pub mod scope;
mod secrets;
mod status;
pub mod telemetry;
#[cfg(test)]
mod testing;
mod tls;
mod topic;
mod user;
mod validate;

fn clip(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

//! KafkaUsers. `plan` and `status` decide, and are pure; `login`, `ledger` and `pass` read and write.
//!
//! As for topics there is no finalizer, but a deletion must never be missed. So the `ledger` names each user before it
//! is granted anything, and one that is named there and claimed by no resource loses all that it has.

mod claim;
pub mod crd;
mod grants;
mod ledger;
mod login;
mod pass;
mod password;
mod plan;
mod status;
#[cfg(test)]
mod tests;

pub use claim::Users;

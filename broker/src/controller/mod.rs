//! Work on the cluster that no one partition's leader does. Every broker tracks it, and the holder of the controller
//! Lease acts. That Lease only saves doing it twice: each proposal checks its own premises.

mod state;

use std::sync::Arc;
use std::time::Duration;

use taffrail_store::{Elector, ExpiryWatch};

pub use self::state::{Controller, Duty, run_duties};
use crate::broker::Broker;
use crate::clock;

const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
const PROPOSAL_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(broker: Arc<Broker>, elector: Elector, expiry: ExpiryWatch) {
    let (mut images, mut leading, mut expired) = (broker.metadata.subscribe(), elector.is_leader(), expiry.subscribe());
    let mut controller = Controller::default();
    loop {
        let now_ms = clock::now().monotonic_ms;
        let image = images.borrow_and_update().clone();
        controller.observe(&image, now_ms).into_iter().for_each(|returned| expiry.restart(returned));
        let is_controller = *leading.borrow_and_update();
        broker.metrics.events.controller.set(is_controller.into());
        if is_controller {
            carry_out(&broker, &expiry, controller.duties(&expiry.expired(), now_ms)).await;
        }
        tokio::select! {
            biased;
            Ok(()) = images.changed() => {}
            Ok(()) = leading.changed() => {}
            Ok(()) = expired.changed() => {}
            () = tokio::time::sleep(REVIEW_INTERVAL) => {}
        }
    }
}

async fn carry_out(broker: &Broker, expiry: &ExpiryWatch, duties: Vec<Duty>) {
    if duties.is_empty() {
        return;
    }
    for duty in &duties {
        match duty {
            Duty::Fence { broker, .. } => tracing::warn!(peer = broker.id, "fencing a broker whose Lease has expired"),
            Duty::Recover { partition, .. } => {
                let partition = broker.metadata.image().partition_name(*partition);
                tracing::warn!(partition, "electing a leader without waiting any longer for all replicas");
            }
        }
    }
    let expiry = expiry.clone();
    let proposal = broker.metadata.propose(move |image| Ok(run_duties(image, &duties, |id| expiry.is_expired(id))));
    let _ = tokio::time::timeout(PROPOSAL_TIMEOUT, proposal).await;
}

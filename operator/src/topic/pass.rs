//! One pass over all the KafkaTopics of one cluster. It decides nothing.

use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::ListParams;
use kube::runtime::events::EventType;
use taffrail_metadata::{Image, TopicId, uuid_text};

use super::plan::{Fate, Plan, plan, plan_without_image};
use super::{Topics, status};
use crate::api::{ApiError, call};
use crate::claims::{MAX_SWAPS_PER_PASS, Next, Pass, Progress, Reached, Reconcile, was_ready};

const KEPT: &str = "TopicKept";
const RECHECK: Duration = Duration::from_secs(60);

impl Reconcile for Topics {
    const DUTY_LABEL: Option<&str> = None;
    type Memory = ();

    async fn run(pass: &mut Pass<'_, Self>, _: &mut ()) -> Result<Next, ApiError> {
        pass.drop_orders_given_up().await?;
        let plan = pass.change_topics().await?;
        for (order, fate) in pass.orders.clone().iter().zip(&plan.fates) {
            if let Fate::Kept(why) = fate {
                let text = format!("The topic {} is kept: {why}", order.claim.subject);
                pass.note(&order.claim, EventType::Warning, KEPT, text);
            }
            if matches!(fate, Fate::Kept(_) | Fate::AlreadyGone) {
                pass.settled.insert(order.claim.uid.clone());
            }
        }
        let (now, standings) = (Timestamp::now(), pass.claims.iter().zip(&plan.standings));
        let statuses = standings.map(|(claim, standing)| status::build(claim, standing, now)).collect();
        let ready = plan.standings.iter().filter(|standing| standing.progress == Progress::AsWanted).count();
        pass.write_statuses(statuses, ready).await?;
        Ok(Next { recheck: RECHECK, has_duty: false })
    }
}

impl Pass<'_, Topics> {
    /// Each replica has its own orders. An earlier leader may have said that a topic is kept, and that must stay true.
    /// Its Event is the record, and outlives the order.
    async fn drop_orders_given_up(&mut self) -> Result<(), ApiError> {
        if self.orders.is_empty() {
            return Ok(());
        }
        let events = Api::<Event>::namespaced(self.client.clone(), &self.cluster.namespace);
        let kept = ListParams::default().fields(&format!("involvedObject.kind=KafkaTopic,reason={KEPT}"));
        let events = call("list Events", events.list(&kept)).await?;
        self.settled.extend(events.into_iter().filter_map(|event| event.involved_object.uid));
        self.orders = self.orders.iter().filter(|order| !self.settled.contains(&order.claim.uid)).cloned().collect();
        Ok(())
    }

    /// Returns the plan for the image as it is afterwards, so that status only ever tells of what has landed.
    async fn change_topics(&mut self) -> Result<Plan, ApiError> {
        let (claims, orders) = (self.claims.clone(), self.orders.clone());
        let Reached { image, pause, .. } = match self.reach().await? {
            Ok(reached) => reached,
            Err(obstacle) => return Ok(plan_without_image(&obstacle, &claims, &orders)),
        };
        let plan_for = move |image: &Image| plan(image, &claims, &orders, new_topic_id);
        let mut next = plan_for(&image);
        if let Some(pause) = pause {
            return Ok(next.held_back(&pause));
        }
        if next.records.is_empty() {
            return Ok(next);
        }

        drop(image);
        let metadata = self.start_writer().await?;
        for _ in 0..MAX_SWAPS_PER_PASS {
            let plan_again = plan_for.clone();
            let proposal = move |image: &Image| {
                let mut run = plan_again(image);
                (std::mem::take(&mut run.records), run)
            };
            let (image, landed) = match self.swap(&metadata, proposal).await? {
                Ok(swapped) => swapped,
                Err(obstacle) => return Ok(next.held_back(&obstacle)),
            };
            self.note_changes(&landed);
            next = plan_for(&image);
            if next.records.is_empty() {
                break;
            }
        }
        Ok(next)
    }

    fn note_changes(&mut self, landed: &Plan) {
        let (claims, orders) = (self.claims.clone(), self.orders.clone());
        for (order, _) in orders.iter().zip(&landed.fates).filter(|(_, fate)| **fate == Fate::Deleted) {
            let text = format!("Deleted the topic {}", order.claim.subject);
            self.note(&order.claim, EventType::Normal, "TopicDeleted", text);
        }
        for (claim, standing) in claims.iter().zip(&landed.standings) {
            let Progress::Changing(deeds) = &standing.progress else { continue };
            let (text, old) = (format!("Had to {}", deeds.join(", ")), &claim.status);
            let was_done = was_ready(&old.conditions, claim.generation);
            match (&standing.facts, &old.topic_id) {
                _ if deeds.is_empty() => {}
                // Status says as much, and an Event would double the writes for a thousand new resources.
                (None, None) => tracing::info!(namespace = self.cluster.namespace, topic = claim.subject, "created"),
                (None, Some(_)) => {
                    let text = "The topic had been deleted, and was created again, empty".to_owned();
                    self.note(claim, EventType::Warning, "TopicRecreated", text);
                }
                (Some(_), _) if was_done => self.note(claim, EventType::Warning, "DriftCorrected", text),
                (Some(_), _) => self.note(claim, EventType::Normal, "TopicUpdated", text),
            }
        }
    }
}

/// Never one whose text starts with a dash, which a command line would take for a flag.
fn new_topic_id() -> TopicId {
    std::iter::repeat_with(TopicId::new_v4).find(|id| !uuid_text(*id).starts_with('-')).unwrap_or_default()
}

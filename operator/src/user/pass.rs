//! One pass over all the KafkaUsers of one cluster. It decides nothing.

use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::EventType;
use taffrail_metadata::Image;

use super::ledger::Ledger;
use super::login::{Logins, REREAD};
use super::plan::{Plan, plan, plan_without_image};
use super::{Users, status};
use crate::api::ApiError;
use crate::claims::{
    Claimant, MAX_SWAPS_PER_PASS, Next, Obstacle, Pass, Progress, RETRY, Reached, Reconcile, was_ready,
};
use crate::names::LEDGER_LABEL;

impl Reconcile for Users {
    const DUTY_LABEL: Option<&str> = Some(LEDGER_LABEL);
    type Memory = Logins;

    async fn run(pass: &mut Pass<'_, Self>, logins: &mut Logins) -> Result<Next, ApiError> {
        // A ledger that cannot be dealt with now is taken up again when its cluster changes.
        let (mut has_duty, mut enforces_acls) = (true, true);
        let outcome = match pass.reach().await? {
            Ok(reached) => Ledger::read(pass.client, &reached.cluster).await?.map(|ledger| (reached, ledger)),
            Err(obstacle) => Err(obstacle),
        };
        let plan = match outcome {
            Ok((reached, mut ledger)) => {
                enforces_acls = !reached.spec["authorization"].is_null();
                logins.refresh(pass.client, pass.metrics, &reached, &pass.claims).await;
                let plan = pass.change_users(reached, &mut ledger, logins).await?;
                has_duty = !ledger.holders.is_empty();
                plan
            }
            Err(obstacle) => {
                *logins = Logins::default();
                if pass.claims.is_empty() {
                    has_duty = Ledger::exists(pass.client, pass.cluster).await?;
                }
                plan_without_image(&obstacle, &pass.claims)
            }
        };
        let (now, standings) = (Timestamp::now(), pass.claims.iter().zip(&plan.standings));
        let statuses = standings.map(|(claim, standing)| status::build(claim, standing, enforces_acls, now)).collect();
        let ready = plan.standings.iter().filter(|standing| standing.progress == Progress::AsWanted).count();
        pass.write_statuses(statuses, ready).await?;
        Ok(Next { recheck: if logins.are_all_usable() { REREAD } else { RETRY }, has_duty })
    }
}

impl Pass<'_, Users> {
    /// Returns the plan for the image as it is afterwards, so that status only ever tells of what has landed.
    async fn change_users(
        &mut self,
        reached: Reached,
        ledger: &mut Ledger,
        logins: &mut Logins,
    ) -> Result<Plan, ApiError> {
        let Reached { cluster, mut image, pause, .. } = reached;
        let (credentials, mut writer, mut swaps) = (logins.credentials(), None, 0);
        loop {
            let next = plan(&image, &ledger.holders, &self.claims, &credentials);
            if let Some(pause) = &pause {
                return Ok(next.held_back(pause));
            }
            if next.holders != ledger.holders {
                self.metrics.count_write("ConfigMap");
                match ledger.write(&next.holders).await {
                    Err(error) if error.is_refusal() => {
                        return Ok(next.held_back(&Obstacle::new("ApplyFailed", error.to_string())));
                    }
                    written => written?,
                }
            }
            if next.records.is_empty() || swaps == MAX_SWAPS_PER_PASS {
                return Ok(next);
            }

            let metadata = match writer.take() {
                Some(metadata) => metadata,
                None => self.start_writer().await?,
            };
            let (holders, claims, credentials) = (ledger.holders.clone(), self.claims.clone(), credentials.clone());
            let proposal = move |image: &Image| {
                let mut run = plan(image, &holders, &claims, &credentials);
                // A newer image may have room for a user that the ledger does not name yet.
                if run.holders.keys().any(|user| !holders.contains_key(user)) {
                    run = Plan::default();
                }
                (std::mem::take(&mut run.records), run)
            };
            let (after, landed) = match self.swap(&metadata, proposal).await? {
                Ok(swapped) => swapped,
                Err(obstacle) => return Ok(next.held_back(&obstacle)),
            };
            (image, writer, swaps) = (after, Some(metadata), swaps + 1);
            self.note_changes(&landed, logins);
            if !landed.revoked.is_empty() {
                let note = format!("Revoked the users whose KafkaUser is gone: {}", landed.revoked.join("; "));
                self.events.normal(&cluster, "UserRevoked", &note).await;
            }
        }
    }

    fn note_changes(&mut self, landed: &Plan, logins: &mut Logins) {
        for (claim, standing) in self.claims.clone().iter().zip(&landed.standings) {
            let text = match &standing.progress {
                Progress::Changing(deeds) if !deeds.is_empty() => format!("Had to {}", deeds.join(", ")),
                _ => continue,
            };
            let has_new_password = logins.take_news(&claim.uid);
            if !Users::holds(claim) {
                // Status says as much, and an Event would double the writes for a thousand new resources.
                tracing::info!(namespace = self.cluster.namespace, user = claim.subject, "{text}");
            } else if was_ready(&claim.status.conditions, claim.generation) && !has_new_password {
                self.note(claim, EventType::Warning, "DriftCorrected", text);
            } else {
                self.note(claim, EventType::Normal, "UserUpdated", text);
            }
        }
    }
}

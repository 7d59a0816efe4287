//! Services and policies change at once, and a listener's protection only as pods restart. So no client may be let
//! nearer to a listener before every pod protects it as the spec says.

use super::{Finding, Obstacle};
use crate::applied::{Applied, Settings};
use crate::crd::Listener;
use crate::observe::Observed;

pub(super) fn check(observed: &Observed, current: &Applied, wanted: &Settings) -> Result<(), Obstacle> {
    let protection = |listener: &Listener, settings: &Settings| {
        let mechanism = listener.authentication.as_ref().map(|own| own.type_);
        (listener.tls.is_some(), mechanism, settings.authorization.is_some())
    };
    for after in wanted.listeners.iter().filter(|after| protection(after, wanted) != (false, None, false)) {
        let is_opened = |before: &&Listener| {
            let is_published = before.name == after.name && after.is_external() && !before.is_external();
            let is_widened = !before.allow_from.is_empty()
                && (after.allow_from.is_empty()
                    || after.allow_from.iter().any(|peer| !before.allow_from.contains(peer)));
            is_published || (before.port == after.port && is_widened)
        };
        for before in current.settings.listeners.iter().filter(is_opened) {
            let field = format!("spec.listeners[{}]", after.name);
            if protection(before, &current.settings) != protection(after, wanted) && !observed.pods.is_empty() {
                let message = format!(
                    "{field} would admit more clients before the brokers have restarted to protect it: first change \
                     tls, authentication or authorization, and then type or allowFrom"
                );
                return Err(Obstacle::Blocked(Finding::new("InvalidSpec", message)));
            }
            if !observed.is_at(&current.revision) {
                let message = format!("{field} admits more clients once every broker has restarted");
                return Err(Obstacle::Waiting(Finding::new("Rolling", message)));
            }
        }
    }
    Ok(())
}

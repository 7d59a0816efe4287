//! A user's password, and the Secret that gives it to the user's clients. Pure, and no error quotes a password.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kube::api::ObjectMeta;
use serde_json::json;

use super::claim::{Claim, Users};
use crate::build::Manifest;
use crate::claims::{Claimant, Obstacle};
use crate::crd::Mechanism;
use crate::kind::Kind;
use crate::names::{CLUSTER_LABEL, Cluster, MANAGED_BY_LABEL, OPERATOR, USER_ANNOTATION};
use crate::secrets::Files;

pub const KEY: &str = "password";
const JAAS_KEY: &str = "sasl.jaas.config";
const MAX_BYTES: usize = 1024;

pub fn secret_name(claim: &Claim) -> String {
    format!("{}-user-{}", claim.cluster, claim.name)
}

/// It needs no quoting in a shell or a URL, and never looks like a flag.
pub fn generate(random: [u8; 24]) -> String {
    URL_SAFE_NO_PAD.encode(random).replace('-', "x").replace('_', "y")
}

/// A BOM and a final line break come from the editor, not from the password's author.
pub fn read(files: &Files, key: &str) -> Result<String, String> {
    let bytes = files.get(key).ok_or(format!("the key {key:?} is missing"))?;
    let text = str::from_utf8(bytes).map_err(|_| format!("the key {key:?} is not UTF-8"))?;
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if !(1..=MAX_BYTES).contains(&password.len()) || password.contains(char::is_control) {
        return Err(format!("the key {key:?} must be one line of 1 to {MAX_BYTES} bytes, with no control character"));
    }
    Ok(password.to_owned())
}

pub fn files(user: &str, mechanism: Mechanism, password: &str) -> Files {
    let module = if mechanism == Mechanism::Plain { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
    let [user, quoted] = [user, password].map(|text| text.replace('\\', r"\\").replace('"', "\\\""));
    let jaas = format!(r#"org.apache.kafka.common.security.{module} required username="{user}" password="{quoted}";"#);
    Files::from_iter([(KEY, password), (JAAS_KEY, jaas.as_str())])
}

/// Kubernetes deletes it with the KafkaUser.
pub fn manifest(cluster: &Cluster, claim: &Claim, files: &Files) -> Manifest {
    let resource = Users::resource();
    let owner = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "name": claim.name,
        "uid": claim.uid,
        "controller": true,
    });
    let metadata = json!({"annotations": {USER_ANNOTATION: claim.name}, "ownerReferences": [owner]});
    let body = json!({"metadata": metadata, "type": "Opaque", "data": files.encode()});
    Manifest::retained(cluster, Kind::Secret, secret_name(claim), body)
}

/// Whether the Secret of that name is one that the operator made for this resource.
pub fn check_origin(claim: &Claim, secret: &ObjectMeta) -> Result<(), Obstacle> {
    let label = |key: &str| secret.labels.as_ref().and_then(|labels| labels.get(key)).map(String::as_str);
    let is_marked = label(MANAGED_BY_LABEL) == Some(OPERATOR)
        && label(CLUSTER_LABEL) == Some(claim.cluster.as_str())
        && secret.annotations.as_ref().and_then(|annotations| annotations.get(USER_ANNOTATION)) == Some(&claim.name);
    let name = secret_name(claim);
    match secret.owner_references.iter().flatten().find(|owner| owner.controller == Some(true)) {
        Some(owner) if owner.uid == claim.uid => Ok(()),
        // Restored from a backup, or orphaned on purpose.
        None if is_marked => Ok(()),
        // Its password was revoked with the resource.
        Some(owner) if is_marked && owner.kind == Users::resource().kind => {
            Err(Obstacle::new("Pending", format!("waiting for the Secret {name} of an earlier KafkaUser to go")))
        }
        _ => Err(Obstacle::new(
            "NameTaken",
            format!("the operator did not create the Secret {name} for this user: delete it, or rename the KafkaUser"),
        )),
    }
}

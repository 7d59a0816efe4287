//! The first users of a cluster, who cannot be added over a connection that needs a login.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use taffrail_access::{Credential, Vault};
use taffrail_metadata::{Access, Scram, SealedCredential, proposals};
use taffrail_store::Metadata;

use crate::settings::{meaningful_lines, read_text};

/// Gives each user in the file its password, under both mechanisms.
pub async fn add_users(path: &Path, vault: &Vault, metadata: &Metadata) -> Result<()> {
    let add = async {
        let outdated = tokio::task::block_in_place(|| outdated(&read_text(path)?, vault, &metadata.image().access))?;
        let proposal = metadata.propose(move |image| {
            let each = outdated
                .iter()
                .map(|(user, scram, sealed)| proposals::set_credential(image, user, *scram, sealed.clone()));
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        });
        proposal.await?;
        anyhow::Ok(())
    };
    add.await.with_context(|| format!("cannot add the users of {path:?}"))
}

fn outdated(text: &str, vault: &Vault, access: &Access) -> Result<Vec<(String, Scram, SealedCredential)>> {
    let mut found = Vec::new();
    for (number, line) in meaningful_lines(text) {
        // The line itself is not quoted: it may be a password.
        let (user, password) = line.split_once('=').map_or(("", ""), |(user, password)| (user.trim(), password.trim()));
        ensure!(!user.is_empty() && !password.is_empty(), "line {number} is not name=password");
        for scram in Scram::ALL {
            if !vault.open(access, user, scram).is_some_and(|known| known.has_password(scram, password.as_bytes())) {
                let credential = Credential::from_password(scram, password.as_bytes());
                found.push((user.to_owned(), scram, vault.seal(user, scram, &credential)));
            }
        }
    }
    Ok(found)
}

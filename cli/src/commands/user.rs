//! `taffrail user`

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use console::Term;
use serde_json::json;
use taffrail_access::DEFAULT_ITERATIONS;
use taffrail_access::sasl::client::salt_afresh;
use taffrail_metadata::Scram;
use taffrail_protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, ScramCredentialDeletion, ScramCredentialUpsertion,
};
use taffrail_protocol::messages::describe_user_scram_credentials::DescribeUserScramCredentialsRequest;

use crate::client::Client;
use crate::connect::read_password;
use crate::failure::{check, fail, only};
use crate::ui::{Table, Ui};
use crate::units::list;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List who can log in
    List,
    /// Create a user or change its password, for every mechanism
    Set {
        user: String,
        /// The first line is the new password [default: ask, or read standard input]
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
    },
    /// Delete a login. Its ACLs and quotas stay
    Delete { user: String },
}

fn code_of(scram: Scram) -> i8 {
    match scram {
        Scram::Sha256 => 1,
        Scram::Sha512 => 2,
    }
}

impl Command {
    pub async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        let users = users(client).await?;
        match self {
            Self::List => {
                let (mut table, mut rows) = (Table::new(&["USER", "MECHANISMS"]), Vec::new());
                for (user, mechanisms) in users {
                    let names: Vec<_> = mechanisms.into_iter().map(Scram::name).collect();
                    table.row(&[&user, &list(&names)]);
                    rows.push(json!({"user": user, "mechanisms": names}));
                }
                ui.show(&rows, table)
            }
            Self::Set { user, password_file } => {
                let is_new = !users.contains_key(&user);
                if !is_new {
                    ui.confirm(format_args!("The old password will stop working. Replace that of {user:?}?"))?;
                }
                let password = new_password(password_file.as_deref())?;
                // A request may name a user only once.
                for scram in Scram::ALL {
                    let (salt, salted) = salt_afresh(scram, password.as_bytes(), DEFAULT_ITERATIONS);
                    let upsertion = ScramCredentialUpsertion {
                        name: user.clone(),
                        mechanism: code_of(scram),
                        iterations: DEFAULT_ITERATIONS as i32,
                        salt: salt.into(),
                        salted_password: salted.into(),
                    };
                    alter(client, &user, Vec::new(), vec![upsertion]).await?;
                }
                let done = if is_new { "Created the user" } else { "Changed the password of" };
                ui.tell(&json!({"user": user, "created": is_new}), format_args!("{done} {user:?}."))
            }
            Self::Delete { user } => {
                let Some(mechanisms) = users.get(&user) else { fail!(NotFound, "there is no user {user:?}") };
                ui.confirm(format_args!("Its connections will end. Delete the user {user:?}?"))?;
                for scram in mechanisms {
                    let deletion = ScramCredentialDeletion { name: user.clone(), mechanism: code_of(*scram) };
                    alter(client, &user, vec![deletion], Vec::new()).await?;
                }
                ui.tell(&json!({"deleted": [user]}), format_args!("Deleted the user {user:?}."))
            }
        }
    }
}

async fn users(client: &Client) -> Result<BTreeMap<String, Vec<Scram>>> {
    let request = DescribeUserScramCredentialsRequest { users: None };
    let found = client.admin(&request, |answer| check(answer.error_code, None).map(|()| answer.results));
    let users = found.await.context("cannot list the users")?.into_iter().map(|user| {
        let has = |scram: &Scram| user.credential_infos.iter().any(|info| info.mechanism == code_of(*scram));
        (user.user.clone(), Scram::ALL.into_iter().filter(has).collect())
    });
    Ok(users.collect())
}

async fn alter(
    client: &Client,
    user: &str,
    deletions: Vec<ScramCredentialDeletion>,
    upsertions: Vec<ScramCredentialUpsertion>,
) -> Result<()> {
    let request = AlterUserScramCredentialsRequest { deletions, upsertions };
    let altered = client.admin(&request, |answer| {
        only(answer.results).and_then(|outcome| check(outcome.error_code, outcome.error_message.as_deref()))
    });
    altered.await.with_context(|| format!("cannot change the user {user:?}"))
}

/// Never from a flag, which other users of the machine could read.
fn new_password(file: Option<&Path>) -> Result<String> {
    if file.is_some() || !io::stdin().is_terminal() {
        return read_password(file.unwrap_or(Path::new("/dev/stdin")));
    }
    let ask = |prompt| Term::stderr().write_str(prompt).and_then(|()| Term::stderr().read_secure_line());
    match (ask("Password: ")?, ask("Again: ")?) {
        (one, other) if one != other => fail!(BadInput, "the passwords differ"),
        (empty, _) if empty.is_empty() => fail!(BadInput, "the password is empty"),
        (password, _) => Ok(password),
    }
}

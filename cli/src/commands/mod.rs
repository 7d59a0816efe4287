//! One file for each command.

mod acl;
mod config;
mod consume;
mod dump;
mod elect;
mod group;
mod lag;
mod moving;
mod produce;
mod produce_spooled;
mod quota;
mod rebalance;
mod restart;
mod restore;
mod status;
mod survey;
mod top;
mod topic;
mod user;
mod verify;

use anyhow::Result;
use clap::CommandFactory;

use crate::client::Client;
use crate::connect::{self, Settings};
use crate::ui::{self, Ui};
use crate::{Arguments, Role};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether the cluster is well, who is behind, and what to do
    Status,
    /// Watch traffic and lag
    Top(top::Top),
    /// List, create, resize and delete topics
    #[command(subcommand, alias = "topics")]
    Topic(topic::Command),
    /// Read and change the settings of topics and brokers
    #[command(subcommand, alias = "configs")]
    Config(config::Command),
    /// See consumer groups and their lag, and rewind them
    #[command(subcommand, alias = "groups")]
    Group(group::Command),
    /// Manage logins
    #[command(subcommand, alias = "users")]
    User(user::Command),
    /// Manage rights
    #[command(subcommand, alias = "acls")]
    Acl(acl::Command),
    /// Limit how fast users and clients write and read
    #[command(subcommand, alias = "quotas")]
    Quota(quota::Command),
    /// Send records from a file or a pipe
    Produce(produce::Produce),
    /// Write a topic's records to standard output
    Consume(consume::Consume),
    /// Restart a KafkaCluster's brokers, one at a time
    Restart(restart::Restart),
    /// Spread replicas and leaders evenly over the brokers
    Rebalance(rebalance::Rebalance),
    /// Give partitions to their preferred leaders, or force a leader on those that have none
    Elect(elect::Elect),
    /// Make a lost metadata head again from the brokers' volumes
    Restore(restore::Restore),
    /// Show what a stopped broker's data directory, a segment file or a spool holds
    Dump(dump::Dump),
    /// Check every batch in a stopped broker's data directory
    Verify(verify::Verify),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub struct Context {
    pub ui: Ui,
    pub connection: connect::Options,
    pub role: Role,
}

impl Context {
    fn settings(&self) -> Result<Settings> {
        self.connection.settings(self.role)
    }

    async fn client(&self) -> Result<Client> {
        Client::connect(&self.settings()?).await
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let ui = &context.ui;
        match self {
            Self::Status => status::run(&context.client().await?, ui).await,
            Self::Top(top) => top.run(&context.client().await?, ui).await,
            Self::Topic(command) => command.run(&context.client().await?, ui).await,
            Self::Config(command) => command.run(&context.client().await?, ui).await,
            Self::Group(command) => command.run(&context.client().await?, ui).await,
            Self::User(command) => command.run(&context.client().await?, ui).await,
            Self::Acl(command) => command.run(&context.client().await?, ui).await,
            Self::Quota(command) => command.run(&context.client().await?, ui).await,
            Self::Produce(produce) => produce.run(context).await,
            Self::Consume(consume) => consume.run(&context.client().await?, ui).await,
            Self::Restart(restart) => restart.run(context).await,
            Self::Rebalance(rebalance) => rebalance.run(&context.client().await?, ui).await,
            Self::Elect(elect) => elect.run(&context.client().await?, ui).await,
            Self::Restore(restore) => restore.run(context).await,
            Self::Dump(dump) => dump.run(ui).await,
            Self::Verify(verify) => verify.run(ui).await,
            Self::Completions { shell } => {
                // The generator would panic on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "taffrail", &mut script);
                ui::print(String::from_utf8_lossy(&script).trim_end())
            }
        }
    }
}

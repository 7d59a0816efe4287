//! The `taffrail` command. docs/cli.md is its manual.
//!
//! `commands` has one file for each. They reach brokers through `client`, which `connect` sets up, and people
//! through `ui`.

mod client;
mod commands;
mod connect;
mod failure;
mod kubernetes;
mod offline;
mod producer;
mod records;
mod spool;
mod ui;
mod units;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::commands::{Command, Context};
use crate::failure::Exit;

/// The name that the program runs under. The plugin looks for its cluster on Kubernetes unless it is told otherwise.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Command,
    Plugin,
}

/// Looks at and drives a Taffrail cluster
#[derive(Parser)]
#[command(name = "taffrail", version, after_help = failure::EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    ui: ui::Ui,
    #[command(flatten)]
    connection: connect::Options,
}

pub fn main(role: Role) -> ExitCode {
    let name = if role == Role::Plugin { "kubectl taffrail" } else { "taffrail" };
    let matches = Arguments::command().bin_name(name).get_matches();
    let Arguments { command, ui, connection } = Arguments::from_arg_matches(&matches).unwrap_or_else(|e| e.exit());
    let context = Context { ui, connection, role };
    // Commands block on their input and output. The worker keeps port-forwards moving meanwhile.
    let outcome = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let outcome = outcome.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run(&context));
        // A name lookup may still be under way.
        runtime.shutdown_background();
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let exit = Exit::of(&error);
    if exit != Exit::ReaderLeft {
        ui::warn(format_args!("{error:#}"));
    }
    ExitCode::from(exit as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_names_every_command_flag_and_exit_code() {
        fn visit(command: &clap::Command, manual: &str) {
            for flag in command.get_arguments().filter_map(clap::Arg::get_long) {
                assert!(manual.contains(&format!("--{flag}")), "--{flag} of {}", command.get_name());
            }
            for inner in command.get_subcommands() {
                let name = format!("{} {}", command.get_name(), inner.get_name());
                assert!(manual.contains(&name), "{name}");
                visit(inner, manual);
            }
        }
        Arguments::command().debug_assert();
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cli.md")).unwrap();
        visit(&Arguments::command(), &manual);
        for (code, meaning) in failure::EXIT_CODES.lines().skip(1).filter_map(|line| line.trim().split_once("  ")) {
            assert!(manual.contains(&format!("| {code} | {meaning}")), "{code}");
        }
    }
}

//! The command line, and what every way of running needs from the process.

mod dev;
mod kubernetes;
mod local;
mod ports;
mod restore;
mod serve;
mod site;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::settings::Settings;

const MAX_BLOCKING_THREADS: usize = 64;

/// A Kafka-compatible broker.
#[derive(Parser)]
#[command(name = "taffrail-broker", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster in this process
    Dev(dev::Dev),
    /// Run one broker, in a cluster with all others that share its --store
    Serve(serve::Serve),
    /// Run one broker in a pod that the operator made
    Kubernetes(kubernetes::Kubernetes),
    /// Make a lost or rolled-back metadata head again, from the newest copy on the brokers' volumes
    Restore(restore::Restore),
}

#[derive(Args)]
struct Common {
    /// A file of NAME=VALUE lines
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting, under Kafka's name; overrides --config
    #[arg(long, global = true, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// error, warn, info or debug [default: warn for dev, otherwise info]
    #[arg(long, global = true, value_name = "LEVEL")]
    log_level: Option<Level>,
    /// [default: json on Kubernetes, otherwise text]
    #[arg(long, global = true, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn main() -> ExitCode {
    // A broker with a dead thread would keep its Lease and serve nothing. Ending lets the others take over.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    match run(std::env::args_os()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Takes over the process's logging and signals. `arguments` begin with the program's name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> Result<()> {
    let Cli { command, common } = Cli::parse_from(arguments);
    let settings = Settings::load(common.config.as_deref(), &common.set)?;
    let (level, format) = match command {
        Command::Dev(_) | Command::Restore(_) => (Level::WARN, LogFormat::Text),
        Command::Serve(_) => (Level::INFO, LogFormat::Text),
        Command::Kubernetes(_) => (Level::INFO, LogFormat::Json),
    };
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let logs = logs.with_max_level(Level::TRACE);
    // The store reports a failed call itself, once. The Kubernetes client would on every retry.
    let filter =
        Targets::new().with_default(common.log_level.unwrap_or(level)).with_target("kube_client", LevelFilter::OFF);
    match common.log_format.unwrap_or(format) {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).finish().with(filter).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).finish().with(filter).init(),
    }
    // Every connection and every open segment takes a descriptor, and the soft limit is often 1,024.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(settings.network_threads)
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_name("network")
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        let stop = stop_on_signal()?;
        match command {
            Command::Dev(dev) => dev.run(settings, stop).await.map_err(restore::with_remedy),
            Command::Serve(serve) => serve.run(settings, stop).await.map_err(restore::with_remedy),
            Command::Kubernetes(kubernetes) => kubernetes.run(settings, stop).await,
            Command::Restore(restore) => restore.run().await,
        }
    });
    // A thread that hangs on the disk must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// The first signal asks for a clean stop. A second Ctrl-C ends the process at once, which loses nothing either.
fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let asked = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        asked.cancel();
        interrupt.recv().await;
        std::process::exit(130);
    });
    Ok(stop)
}

/// Unlike `println!`, it does not mind a reader that has gone away.
fn say(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

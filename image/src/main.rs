//! The two programs share most of their code, so one file nearly halves the image. Its name says which one runs.

use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    match std::env::args_os().next() {
        Some(name) if Path::new(&name).ends_with("taffrail") => taffrail_cli::main(taffrail_cli::Role::Command),
        _ => taffrail_broker::launch::main(),
    }
}

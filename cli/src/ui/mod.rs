//! Everything that reaches a person. Results go to stdout; questions, warnings and progress go to stderr.

mod escape;
mod progress;
mod table;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::{Error, Result};
use serde::Serialize;

pub use self::escape::{escape, escape_bytes};
pub use self::progress::Progress;
pub use self::table::{Table, or_dash};
use crate::failure::{Exit, fail};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Ui {
    /// Streams are written as one JSON object a line
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Answer yes to the question before a destructive step
    #[arg(short, long, global = true)]
    yes: bool,
}

impl Ui {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    /// Prints a result. Whatever `text` quotes from users must have been escaped, as a [`Table`] does.
    pub fn show(&self, value: &impl Serialize, text: impl Display) -> Result<()> {
        print(if self.is_json() { escape::json(serde_json::to_string_pretty(value)?) } else { text.to_string() })
    }

    /// Prints a result that is one sentence.
    pub fn tell(&self, value: &impl Serialize, sentence: impl Display) -> Result<()> {
        self.show(value, escape(&sentence.to_string()))
    }

    /// Says what is about to happen, also under `--yes`, and then asks.
    pub fn confirm_plan(&self, plan: impl Display, question: impl Display) -> Result<()> {
        drop(writeln!(io::stderr(), "{plan}"));
        self.confirm(question)
    }

    pub fn confirm(&self, question: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let question = escape(&question.to_string());
        if !io::stdin().is_terminal() {
            fail!(Declined, "{question} There is no terminal to answer on: give --yes");
        }
        write!(io::stderr(), "{question} [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            fail!(Declined, "nothing was changed");
        }
        Ok(())
    }
}

pub fn json_line(value: &impl Serialize) -> Result<String> {
    Ok(escape::json(serde_json::to_string(value)?))
}

pub fn print(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(output_error)
}

pub fn output_error(error: io::Error) -> Error {
    let exit = if error.kind() == io::ErrorKind::BrokenPipe { Exit::ReaderLeft } else { Exit::Failed };
    exit.because(format_args!("cannot write the output: {error}"))
}

/// Always one line.
pub fn warn(message: impl Display) {
    drop(writeln!(io::stderr(), "taffrail: {}", escape(&message.to_string())));
}

/// Tells of an outage once, and of its end.
#[derive(Default)]
pub struct Outage(Option<Exit>);

impl Outage {
    pub fn note(&mut self, error: &Error, meanwhile: &str) {
        if self.0.replace(Exit::of(error)) != Some(Exit::of(error)) {
            warn(format_args!("{error:#}; {meanwhile}"));
        }
    }

    pub fn end(&mut self) {
        if self.0.take().is_some() {
            warn("the cluster serves again");
        }
    }
}

//! A bar on a terminal. Elsewhere, a line for each change.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::escape;

const TICK: Duration = Duration::from_millis(250);

pub struct Progress {
    bar: ProgressBar,
    title: &'static str,
    said: String,
}

impl Progress {
    pub fn new(title: &'static str, total: usize) -> Self {
        Self::styled(title, total as u64, "{pos}/{len}")
    }

    /// Silent without a terminal.
    pub fn of_bytes(title: &'static str, total_bytes: u64) -> ProgressBar {
        Self::styled(title, total_bytes, "{bytes}/{total_bytes}").bar
    }

    fn styled(title: &'static str, total: u64, count: &str) -> Self {
        let style = ProgressStyle::with_template(&format!("{title} [{{bar:20}}] {count} {{elapsed}} {{wide_msg}}"));
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::Abandon);
        bar.enable_steady_tick(TICK);
        Self { bar, title, said: String::new() }
    }

    pub fn set(&mut self, done: usize, message: &str) {
        let message = escape(message);
        let line = format!("{} {done}/{} {message}", self.title, self.bar.length().unwrap_or(0));
        if self.bar.is_hidden() && line != self.said {
            drop(writeln!(io::stderr(), "{}", line.trim_end()));
        }
        self.said = line;
        self.bar.set_position(done as u64);
        self.bar.set_message(message);
    }
}

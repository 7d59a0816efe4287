//! Writes records: byte for byte into a pipe, and escaped on a terminal.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use anyhow::Result;
use taffrail_protocol::batch::{self, Header};

use crate::failure::fail;
use crate::ui::{self, Ui, escape_bytes, or_dash, output_error};
use crate::units::time;

const BUFFER_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct PrintFlags {
    /// Write the key and SEPARATOR before each value. \t is a tab
    #[arg(short = 'K', long, value_name = "SEPARATOR", value_parser = parse_separator)]
    key_separator: Option<String>,
    /// Also write each record's partition, offset, time, key and headers
    #[arg(short, long, conflicts_with = "key_separator")]
    details: bool,
    /// End each record with a zero byte, not a newline
    #[arg(long)]
    nul: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

pub fn parse_separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it cannot be empty") } else { Ok(text.replace("\\t", "\t")) }
}

/// A record, and where it was found.
pub struct Seen<'a> {
    pub topic: &'a str,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<Header<'a>>,
}

impl<'a> Seen<'a> {
    pub fn stored(topic: &'a str, partition: Option<i32>, record: batch::Record<'a>) -> Self {
        let batch::Record { offset, timestamp, key, value, headers } = record;
        Self { topic, partition, offset: Some(offset), timestamp_ms: timestamp, key, value, headers: headers.collect() }
    }
}

pub struct Printer {
    flags: PrintFlags,
    is_json: bool,
    is_terminal: bool,
    out: BufWriter<Stdout>,
    printed: u64,
}

impl Printer {
    pub fn new(flags: PrintFlags, ui: &Ui) -> Result<Self> {
        if ui.is_json() && (flags.key_separator.is_some() || flags.nul) {
            fail!(BadInput, "--key-separator and --nul do not go with -o json");
        }
        let (is_terminal, out) = (io::stdout().is_terminal(), BufWriter::with_capacity(BUFFER_BYTES, io::stdout()));
        Ok(Self { flags, is_json: ui.is_json(), is_terminal, out, printed: 0 })
    }

    pub fn has_enough(&self) -> bool {
        self.flags.count.is_some_and(|count| self.printed >= count)
    }

    pub fn print(&mut self, record: &Seen<'_>) -> Result<()> {
        if self.is_json { self.line(&ui::json_line(record)?) } else { self.write_text(record).map_err(output_error) }
    }

    /// Something else that counts as a record.
    pub fn line(&mut self, text: &str) -> Result<()> {
        self.printed += 1;
        writeln!(self.out, "{text}").map_err(output_error)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(output_error)
    }

    fn write_text(&mut self, record: &Seen<'_>) -> io::Result<()> {
        self.printed += 1;
        if self.flags.details {
            let shown = |bytes: Option<&[u8]>| bytes.map_or_else(|| "null".to_owned(), escape_bytes);
            let (partition, offset) = (or_dash(record.partition), or_dash(record.offset));
            write!(self.out, "{partition}@{offset} {} key={}", time(record.timestamp_ms), shown(record.key))?;
            for header in &record.headers {
                write!(self.out, " [{}={}]", escape_bytes(header.key), shown(header.value))?;
            }
            write!(self.out, " value={}", shown(record.value))?;
        } else {
            if self.flags.key_separator.is_some() {
                self.write_data(record.key)?;
                self.out.write_all(self.flags.key_separator.as_deref().unwrap_or_default().as_bytes())?;
            }
            self.write_data(record.value)?;
        }
        self.out.write_all(if self.flags.nul { b"\0" } else { b"\n" })
    }

    fn write_data(&mut self, bytes: Option<&[u8]>) -> io::Result<()> {
        let bytes = bytes.unwrap_or_default();
        if self.is_terminal { self.out.write_all(escape_bytes(bytes).as_bytes()) } else { self.out.write_all(bytes) }
    }
}

//! Cuts a file or a pipe into records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use anyhow::{Context as _, Error, Result, bail, ensure};
use bytes::Bytes;

use super::{Record, json};
use crate::failure::{Exit, fail};
use crate::units::{now_ms, parse_pair};

const MAX_RECORD_BYTES: usize = 16 << 20;
const BUFFER_BYTES: usize = 256 << 10;
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A value on each line
    Lines,
    /// An object on each line, as `consume -o json` writes them
    Json,
    /// Values that each end in a zero byte
    Nul,
    /// All of the input is one value
    Whole,
}

#[derive(Clone, clap::Args)]
pub struct InputFlags {
    /// [default: standard input]
    file: Option<PathBuf>,
    #[arg(short, long, value_name = "FORMAT", default_value = "lines")]
    input: Format,
    /// The key of each record that has none of its own
    #[arg(short, long)]
    key: Option<String>,
    /// What comes before the first SEPARATOR is the key. \t is a tab
    #[arg(short = 'K', long, value_name = "SEPARATOR", conflicts_with = "key", value_parser = super::print::parse_separator)]
    key_separator: Option<String>,
    /// Added to each record. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse_pair)]
    headers: Vec<(String, String)>,
    /// Send every record here [default: by its key, as Java's producer does]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    pub partition: Option<i32>,
}

pub struct Input {
    flags: InputFlags,
    reader: BufReader<Box<dyn Read + Send>>,
    line: u64,
    /// Reported once the records before it have been taken.
    fault: Option<Error>,
}

impl Input {
    pub fn open(flags: InputFlags) -> Result<Self> {
        if flags.input == Format::Json && flags.key_separator.is_some() {
            fail!(BadInput, "--key-separator does not go with --input json");
        }
        let source: Box<dyn Read + Send> = match flags.file.as_ref().filter(|path| *path != "-") {
            None => Box::new(io::stdin()),
            Some(path) => match File::open(path) {
                Ok(file) => Box::new(file),
                Err(error) => fail!(BadInput, "cannot read {path:?}: {error}"),
            },
        };
        Ok(Self { flags, reader: BufReader::with_capacity(BUFFER_BYTES, source), line: 0, fault: None })
    }

    /// Waits for one record, and adds those that have arrived with it, until there are `enough_bytes`. Empty at the end.
    pub fn next_chunk(&mut self, enough_bytes: usize) -> Result<Vec<Record>> {
        let (mut chunk, mut size_bytes) = (Vec::new(), 0);
        while self.fault.is_none() && size_bytes < enough_bytes && (chunk.is_empty() || self.has_more_at_hand()) {
            self.line += 1;
            match self.read_piece().and_then(|piece| piece.map(|piece| self.parse(piece)).transpose()) {
                Ok(None) => break,
                Ok(Some(None)) => {}
                Ok(Some(Some(record))) => {
                    size_bytes += record.size_bytes();
                    chunk.push(record);
                }
                Err(error) => self.fault = Some(Exit::BadInput.because(error.context(format!("line {}", self.line)))),
            }
        }
        self.fault.take_if(|_| chunk.is_empty()).map_or(Ok(chunk), Err)
    }

    fn terminator(&self) -> Option<u8> {
        match self.flags.input {
            Format::Lines | Format::Json => Some(b'\n'),
            Format::Nul => Some(0),
            Format::Whole => None,
        }
    }

    fn has_more_at_hand(&self) -> bool {
        self.terminator().is_some_and(|terminator| self.reader.buffer().contains(&terminator))
    }

    fn read_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let (terminator, mut piece) = (self.terminator(), Vec::new());
        let mut bounded = self.reader.by_ref().take(MAX_RECORD_BYTES as u64 + 1);
        let size_bytes = match terminator {
            Some(terminator) => bounded.read_until(terminator, &mut piece)?,
            None if self.line == 1 => bounded.read_to_end(&mut piece)?.max(1),
            None => 0,
        };
        piece.pop_if(|last| Some(*last) == terminator);
        ensure!(piece.len() <= MAX_RECORD_BYTES, "it is larger than 16 MiB");
        Ok((size_bytes > 0).then_some(piece))
    }

    /// `None` for an empty line.
    fn parse(&self, piece: Vec<u8>) -> Result<Option<Record>> {
        let (flags, mut piece) = (&self.flags, Bytes::from(piece));
        if self.terminator() == Some(b'\n') {
            if self.line == 1 && (piece.starts_with(b"\xff\xfe") || piece.starts_with(b"\xfe\xff")) {
                bail!("the input is UTF-16: save it as UTF-8");
            }
            // On any line, since files that each have a mark may have been joined.
            let text = piece.strip_prefix(UTF8_MARK).unwrap_or(&piece);
            let text =
                if flags.input == Format::Json { text.trim_ascii() } else { text.strip_suffix(b"\r").unwrap_or(text) };
            if text.is_empty() {
                return Ok(None);
            }
            piece = piece.slice_ref(text);
        }
        let mut record = match &flags.key_separator {
            _ if flags.input == Format::Json => json::parse(&piece, now_ms())?,
            None => Record { timestamp_ms: now_ms(), value: Some(piece), ..Record::default() },
            Some(separator) => {
                let found = piece.windows(separator.len()).position(|window| window == separator.as_bytes());
                let at = found.with_context(|| format!("it has no key separator {separator:?}"))?;
                let (key, value) = (Some(piece.slice(..at)), Some(piece.slice(at + separator.len()..)));
                Record { timestamp_ms: now_ms(), key, value, ..Record::default() }
            }
        };
        record.line = self.line;
        record.partition = flags.partition.or(record.partition);
        record.key = record.key.or_else(|| flags.key.clone().map(Bytes::from));
        record.headers.extend(flags.headers.iter().cloned().map(|(name, value)| (name.into(), Some(value.into()))));
        Ok(Some(record))
    }
}

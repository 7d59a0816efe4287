//! The frames of a spool, in files named by the position at which they start. Positions count bytes, and never repeat.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};

use super::frame::{HEADER_BYTES, Header};
use crate::failure::Exit;
use crate::records::Record;

pub struct Segments {
    dir: PathBuf,
    starts: BTreeSet<u64>,
    /// After the last whole frame.
    pub end: u64,
}

fn name(start: u64) -> String {
    format!("{start:020}.spool")
}

impl Segments {
    /// Finds the end, and counts the records from `delivered` on. What lies below `synced` cannot be a torn write.
    /// Changes nothing.
    pub fn scan(dir: &Path, delivered: u64, synced: u64) -> Result<(Self, u64)> {
        let mut starts = BTreeSet::new();
        for entry in fs::read_dir(dir)? {
            let found = entry?.file_name().to_string_lossy().into_owned();
            let start = found.strip_suffix(".spool").and_then(|digits| digits.parse().ok());
            starts.extend(start.filter(|start| name(*start) == found));
        }
        let (mut segments, mut records) = (Self { dir: dir.to_owned(), starts, end: delivered }, 0);
        let last_start = segments.starts.last().copied().unwrap_or(0);
        let files_end = segments.locate(u64::MAX)?.map_or(Ok(0), |(file, _)| file.metadata().map(|m| m.len()))?;
        let files_end = last_start.saturating_add(files_end);
        while segments.end < files_end.max(last_start).max(synced) {
            let position = segments.end;
            let header = segments.header_at(position)?;
            let is_whole = |header: &Header| match position + header.frame_bytes() {
                end if end < files_end => Ok(true),
                _ => segments.body_at(position, header).map(|records| records.is_some()),
            };
            match header {
                Some(header) if is_whole(&header)? => {
                    (segments.end, records) = (position + header.frame_bytes(), records + u64::from(header.records));
                }
                _ if position < last_start.max(synced)
                    || (header.is_none() && segments.has_frame_after(position)?) =>
                {
                    return Err(segments.damage(position));
                }
                _ => break,
            }
        }
        Ok((segments, records))
    }

    /// Cuts off a torn write, and syncs: after a crash the page cache only looks durable.
    pub fn settle(&self) -> Result<()> {
        if let Some(&start) = self.starts.last() {
            let file = File::options().write(true).open(self.dir.join(name(start)))?;
            file.set_len(self.end - start)?;
            file.sync_all()?;
        }
        Ok(File::open(&self.dir)?.sync_all()?)
    }

    pub fn size_bytes(&self) -> u64 {
        self.starts.first().map_or(0, |first| self.end - first)
    }

    /// Durable once it returns.
    pub fn append(&mut self, frame: &[u8], segment_bytes: u64) -> Result<()> {
        let roomy = self.starts.last().copied().filter(|start| self.end - start < segment_bytes);
        let start = roomy.unwrap_or(self.end);
        let file = File::options().write(true).create_new(roomy.is_none()).open(self.dir.join(name(start)))?;
        self.starts.insert(start);
        if let Err(error) = file.write_all_at(frame, self.end - start).and_then(|()| file.sync_data()) {
            // A full disk needs the room for the state, and a failed sync must not pass for a good one later.
            drop(file.set_len(self.end - start));
            return Err(error.into());
        }
        if roomy.is_none() {
            File::open(&self.dir)?.sync_all()?;
        }
        self.end += frame.len() as u64;
        Ok(())
    }

    /// A frame's records, and the position after it.
    pub fn read(&self, position: u64) -> Result<(Vec<Record>, u64)> {
        let header = self.header_at(position)?.ok_or_else(|| self.damage(position))?;
        let records = self.body_at(position, &header)?.ok_or_else(|| self.damage(position))?;
        Ok((records, position + header.frame_bytes()))
    }

    /// Removes the files that end at or before `position`, but not the last one.
    pub fn remove_before(&mut self, position: u64) -> Result<()> {
        while self.starts.iter().nth(1).is_some_and(|second| *second <= position) {
            self.remove_first()?;
        }
        Ok(())
    }

    pub fn remove_all(&mut self) -> Result<()> {
        while !self.starts.is_empty() {
            self.remove_first()?;
        }
        Ok(())
    }

    fn remove_first(&mut self) -> Result<()> {
        Ok(self.starts.pop_first().map_or(Ok(()), |start| fs::remove_file(self.dir.join(name(start))))?)
    }

    fn start_of(&self, position: u64) -> Option<u64> {
        self.starts.range(..=position).next_back().copied()
    }

    /// The file that holds a position, and the byte in it.
    fn locate(&self, position: u64) -> Result<Option<(File, u64)>> {
        let open = |start| Ok((File::open(self.dir.join(name(start)))?, position - start));
        self.start_of(position).map(open).transpose()
    }

    /// `None` if the file ends too soon.
    fn bytes_at(&self, position: u64, skip_bytes: usize, size_bytes: usize) -> Result<Option<Vec<u8>>> {
        let Some((file, at)) = self.locate(position)? else { return Ok(None) };
        if file.metadata()?.len().saturating_sub(at) < (skip_bytes + size_bytes) as u64 {
            return Ok(None);
        }
        let mut bytes = vec![0; size_bytes];
        file.read_exact_at(&mut bytes, at + skip_bytes as u64)?;
        Ok(Some(bytes))
    }

    fn header_at(&self, position: u64) -> Result<Option<Header>> {
        Ok(self.bytes_at(position, 0, HEADER_BYTES)?.and_then(|bytes| Header::parse(&bytes, position)))
    }

    fn body_at(&self, position: u64, header: &Header) -> Result<Option<Vec<Record>>> {
        Ok(self.bytes_at(position, HEADER_BYTES, header.body_bytes as usize)?.and_then(|body| header.decode(&body)))
    }

    /// A frame behind a bad one shows that the bad one had been synced.
    fn has_frame_after(&self, position: u64) -> Result<bool> {
        let Some(start) = self.start_of(position) else { return Ok(false) };
        let bytes = fs::read(self.dir.join(name(start)))?;
        Ok(((position - start) as usize..bytes.len())
            .any(|at| Header::parse(&bytes[at..], start + at as u64).is_some()))
    }

    fn damage(&self, position: u64) -> Error {
        let start = self.start_of(position).unwrap_or(position);
        let (path, byte) = (self.dir.join(name(start)), position - start);
        Exit::Unwell.because(format_args!("the frame at byte {byte} of {path:?} is damaged or missing"))
    }
}

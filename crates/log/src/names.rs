//! The names of logs, and of their directories and files.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId {
    pub topic: Uuid,
    pub partition: i32,
}

/// Also the name of the log's directory.
impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic.simple(), self.partition)
    }
}

impl LogId {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (topic, partition) = name.split_once('-')?;
        let id = Self { topic: topic.parse().ok()?, partition: partition.parse().ok()? };
        (id.to_string() == name).then_some(id)
    }
}

/// The directory of a deleted log. Its name is the proof that the log's generations up to this one are dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Trash {
    pub id: LogId,
    pub generation: u64,
}

impl fmt::Display for Trash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.deleted", self.id, self.generation)
    }
}

impl Trash {
    pub fn parse(name: &str) -> Option<Self> {
        let (id, generation) = name.strip_suffix(".deleted")?.split_once('.')?;
        let trash = Self { id: LogId::parse(id)?, generation: generation.parse().ok()? };
        (trash.to_string() == name).then_some(trash)
    }
}

/// A directory of files that a damaged log has given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Quarantine {
    pub id: LogId,
    pub generation: u64,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// It was the log's directory, and its name proves the same as that of a [`Trash`].
    SetAside,
    Salvaged,
}

impl fmt::Display for Quarantine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extension = match self.cause {
            Cause::SetAside => "damaged",
            Cause::Salvaged => "cut",
        };
        write!(f, "{}.{}.{extension}", self.id, self.generation)
    }
}

impl Quarantine {
    pub fn parse(name: &str) -> Option<Self> {
        let (id, generation) = name.rsplit_once('.')?.0.split_once('.')?;
        let (id, generation) = (LogId::parse(id)?, generation.parse().ok()?);
        let mut all = [Cause::SetAside, Cause::Salvaged].into_iter().map(|cause| Self { id, generation, cause });
        all.find(|quarantine| quarantine.to_string() == name)
    }

    /// Its name once it is to be removed.
    pub fn as_trash(&self) -> Trash {
        Trash { id: self.id, generation: self.generation }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileKind {
    Log,
    OffsetIndex,
    TimeIndex,
    AbortedIndex,
    Producers,
    /// Compaction's output, until it takes the place of the `.log`.
    Cleaned {
        revision: u64,
    },
}

/// A file in a log's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileName {
    pub base_offset: i64,
    pub kind: FileKind,
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}.", self.base_offset)?;
        match self.kind {
            FileKind::Log => f.write_str("log"),
            FileKind::OffsetIndex => f.write_str("index"),
            FileKind::TimeIndex => f.write_str("timeindex"),
            FileKind::AbortedIndex => f.write_str("txnindex"),
            FileKind::Producers => f.write_str("producers"),
            FileKind::Cleaned { revision } => write!(f, "{revision}.cleaned"),
        }
    }
}

impl FileName {
    pub fn parse(name: &str) -> Option<Self> {
        let (base_offset, extension) = name.split_once('.')?;
        let kind = match extension {
            "log" => FileKind::Log,
            "index" => FileKind::OffsetIndex,
            "timeindex" => FileKind::TimeIndex,
            "txnindex" => FileKind::AbortedIndex,
            "producers" => FileKind::Producers,
            other => FileKind::Cleaned { revision: other.strip_suffix(".cleaned")?.parse().ok()? },
        };
        let parsed = Self { base_offset: base_offset.parse().ok()?, kind };
        (parsed.base_offset >= 0 && parsed.to_string() == name).then_some(parsed)
    }
}

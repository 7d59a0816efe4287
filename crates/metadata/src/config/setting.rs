//! One setting's description, and the check of a value against it.

use crate::{Reason, Refusal};

const MAX_VALUE_BYTES: usize = 32_000;
const MAX_QUOTED_CHARS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    /// `None` if it is unset by default, or follows from something else as `doc` says.
    pub default: Option<&'static str>,
    pub doc: &'static str,
    pub effect: Effect,
    pub scope: Scope,
    /// Whether the admin API may give one broker a value of its own.
    pub per_broker: bool,
    /// For a topic or group config: the broker settings that give its default, each with the factor between their units.
    pub inherits: &'static [(&'static str, i64)],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Flag,
    Int {
        min: i32,
        max: i32,
    },
    Long {
        min: i64,
    },
    Double {
        min: f64,
        max: f64,
    },
    OneOf(&'static [&'static str]),
    ListOf(&'static [&'static str]),
    /// `*`, or a list of `partition:broker`.
    Replicas,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Works,
    /// Accepted so that scripts written for Kafka run. It changes nothing.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Kept in the image, so it is the same everywhere and takes effect live.
    Cluster,
    /// Read by each broker as it starts.
    Broker,
    /// Like `Broker`, but on Kubernetes the operator sets it.
    Reserved,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn unknown(what: &str, name: &str) -> Self {
        Self(format!("unknown {what} {}", quoted(name)))
    }
}

impl From<ConfigError> for Refusal {
    fn from(error: ConfigError) -> Self {
        Reason::InvalidConfig.because(error.0)
    }
}

fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

pub fn list_items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Setting {
    pub(super) const fn new(name: &'static str, kind: Kind, default: &'static str, doc: &'static str) -> Self {
        Self { default: Some(default), ..Self::unset(name, kind, doc) }
    }

    pub(super) const fn unset(name: &'static str, kind: Kind, doc: &'static str) -> Self {
        let (effect, scope) = (Effect::Works, Scope::Cluster);
        Self { name, kind, default: None, doc, effect, scope, per_broker: false, inherits: &[] }
    }

    pub(super) const fn inherits(self, inherits: &'static [(&'static str, i64)]) -> Self {
        Self { inherits, ..self }
    }

    pub(super) const fn without_effect(self) -> Self {
        Self { effect: Effect::None, ..self }
    }

    pub(super) const fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    pub(super) const fn per_broker(self) -> Self {
        Self { per_broker: true, ..self }
    }

    /// Returns the value in its normal form, which is what gets stored.
    pub fn check(&self, value: &str) -> Result<String, ConfigError> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(ConfigError(format!("the value of {} is longer than {MAX_VALUE_BYTES} bytes", self.name)));
        }
        let bare = value.trim();
        let unquote = |quote| bare.strip_prefix(quote)?.strip_suffix(quote);
        let bare = unquote('"').or_else(|| unquote('\'')).map_or(bare, str::trim);
        self.kind.normalize(bare).ok_or_else(|| {
            ConfigError(format!("{} must be {}, not {}", self.name, self.kind.describe(), quoted(value)))
        })
    }
}

impl Kind {
    pub(super) const fn int(min: i32) -> Self {
        Self::Int { min, max: i32::MAX }
    }

    fn normalize(self, value: &str) -> Option<String> {
        let choose = |options: &[&'static str], item: &str| {
            options.iter().copied().find(|option| option.eq_ignore_ascii_case(item))
        };
        match self {
            Self::Flag => choose(&["true", "false"], value).map(str::to_owned),
            Self::Int { min, max } => value.parse().ok().filter(|n| (min..=max).contains(n)).map(|n| n.to_string()),
            Self::Long { min } => value.parse().ok().filter(|n: &i64| *n >= min).map(|n| n.to_string()),
            Self::Double { min, max } => value.parse().ok().filter(|n| (min..=max).contains(n)).map(|_| value.into()),
            Self::OneOf(options) => choose(options, value).map(str::to_owned),
            Self::ListOf(options) => {
                let mut items = Vec::new();
                for item in list_items(value) {
                    let item = choose(options, item)?;
                    items.extend((!items.contains(&item)).then_some(item));
                }
                (!items.is_empty()).then(|| items.join(","))
            }
            Self::Replicas => {
                let is_pair = |item: &str| {
                    item.split_once(':').is_some_and(|(a, b)| a.parse::<u32>().is_ok() && b.parse::<u32>().is_ok())
                };
                (value == "*" || list_items(value).all(is_pair))
                    .then(|| list_items(value).collect::<Vec<_>>().join(","))
            }
            Self::Text => (!value.chars().any(char::is_control)).then(|| value.to_owned()),
        }
    }

    /// The values it takes, in words that follow "must be".
    pub fn describe(self) -> String {
        match self {
            Self::Flag => "true or false".to_owned(),
            Self::Int { min, max } => format!("a whole number from {min} to {max}"),
            Self::Long { min: i64::MIN } => "a whole number".to_owned(),
            Self::Long { min } => format!("a whole number from {min} up"),
            Self::Double { min, max: f64::MAX } => format!("a number from {min} up"),
            Self::Double { min, max } => format!("a number from {min} to {max}"),
            Self::OneOf([only]) => (*only).to_owned(),
            Self::OneOf(options) => format!("one of {}", options.join(", ")),
            Self::ListOf(options) => format!("one or more of {}", options.join(", ")),
            Self::Replicas => "* or a list of partition:broker".to_owned(),
            Self::Text => "text without control characters".to_owned(),
        }
    }
}

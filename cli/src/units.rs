//! Durations, sizes, times and places in a log, as people write and read them.

use std::fmt::Display;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);
const MAX_NAMED: usize = 5;

/// A place in each partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    Offset(i64),
    /// The first record from this time on, in milliseconds since 1970.
    Time(i64),
}

pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let signed = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = signed.ok().and_then(|signed| Duration::try_from(signed).ok());
    let duration = duration.filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION);
    duration.ok_or_else(|| "expected a duration such as 500ms, 30s, 15m, 2h or 7d".to_owned())
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|_| "expected a size such as 4096, 500kB or 64MiB".to_owned())
}

pub fn parse_position(text: &str) -> Result<Position, String> {
    match text {
        "start" => return Ok(Position::Start),
        "end" => return Ok(Position::End),
        _ => {}
    }
    if let Ok(offset @ 0..) = text.parse() {
        return Ok(Position::Offset(offset));
    }
    let ago = || parse_duration(text).ok().map(|ago| now_ms() - ago.as_millis() as i64);
    let time_ms = text.parse::<Timestamp>().ok().map(Timestamp::as_millisecond).or_else(ago);
    time_ms.map(|time_ms| Position::Time(time_ms.max(0))).ok_or_else(|| {
        "expected start, end, an offset, a time with its zone such as 2026-03-01T12:00:00Z, or an age such as 15m"
            .into()
    })
}

pub fn parse_pair(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or_else(|| "expected NAME=VALUE".to_owned())
}

pub fn size(bytes: u64) -> String {
    let unit = (bytes.max(1).ilog2() / 10) as usize;
    match unit {
        0 => format!("{bytes} B"),
        _ => format!("{:.1} {}iB", bytes as f64 / 1024f64.powi(unit as i32), char::from(b" KMGTPE"[unit])),
    }
}

pub fn age(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn time(timestamp_ms: i64) -> String {
    let time = Timestamp::from_millisecond(timestamp_ms).ok().filter(|_| timestamp_ms >= 0);
    time.map_or_else(|| "-".to_owned(), |time| format!("{time:.3}"))
}

/// "1 topic", "2 topics".
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// The first few, and how many more there are.
pub fn some_of(items: &[impl Display]) -> String {
    let named = items.iter().take(MAX_NAMED).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if items.len() > MAX_NAMED { format!("{named} and {} more", items.len() - MAX_NAMED) } else { named }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_never_guessed() {
        assert_eq!(parse_position("15"), Ok(Position::Offset(15)));
        assert_eq!(parse_position("1970-01-01T01:00:01+01:00"), Ok(Position::Time(1000)));
        let Ok(Position::Time(time_ms)) = parse_position("1d") else { panic!() };
        assert!(time_ms <= now_ms() - 86_400_000);
        for vague in ["2026-03-01", "2026-03-01T12:00:00", "01/02/2026", "-5", "1mo", "1.5", ""] {
            assert!(parse_position(vague).is_err(), "{vague}");
        }
    }

    #[test]
    fn sizes_and_ages_are_short() {
        assert_eq!([0, 1023, 1536, u64::MAX].map(size), ["0 B", "1023 B", "1.5 KiB", "16.0 EiB"]);
        assert_eq!([59, 61, 3660, 90_000].map(age), ["59s", "1m 1s", "1h 1m", "1d 1h"]);
    }
}

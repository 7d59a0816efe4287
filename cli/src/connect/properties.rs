//! A client's properties file, as Java's clients or librdkafka read it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result};

use crate::failure::fail;

/// librdkafka's keys, in whose values a backslash or a quote is just that.
const VERBATIM: [&str; 2] = ["sasl.username", "sasl.password"];

#[derive(Default)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&super::read_text(path)?).with_context(|| format!("{path:?}"))
    }

    fn parse(text: &str) -> Result<Self> {
        let text = text.replace("\r\n", "\n");
        let (mut values, mut lines) = (BTreeMap::new(), text.split(['\n', '\r']).map(str::trim).zip(1..));
        while let Some((line, number)) = lines.next() {
            if line.is_empty() || line.starts_with(['#', '!']) {
                continue;
            }
            // The line is not quoted in errors, since it may hold a password.
            let is_key = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_graphic() && c != '"');
            let Some((key, value)) = line.split_once(['=', ':']).filter(|(key, _)| is_key(key.trim())) else {
                fail!(BadInput, "line {number} is not of the form name=value");
            };
            let (key, mut value) = (key.trim(), value.trim().to_owned());
            if !VERBATIM.contains(&key) {
                while (value.len() - value.trim_end_matches('\\').len()) % 2 == 1 {
                    value.pop();
                    value.push_str(lines.next().map_or("", |(line, _)| line));
                }
                let bare = ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
                let Some(plain) = unescape(bare.unwrap_or(&value)) else {
                    fail!(BadInput, "line {number} has a malformed \\u escape");
                };
                value = plain;
            }
            values.insert(key.to_owned(), value);
        }
        Ok(Self(values))
    }

    /// The first of these keys that has a value.
    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().filter_map(|key| self.0.get(*key)).map(String::as_str).find(|value| !value.is_empty())
    }

    /// An option of `sasl.jaas.config`, such as `username="app"`.
    pub fn jaas_option(&self, name: &str) -> Option<String> {
        let mut rest = self.get(&["sasl.jaas.config"])?;
        loop {
            let (before, after) = rest.split_once('=')?;
            let after = after.trim_start();
            let quote = after.chars().next().filter(|first| ['"', '\''].contains(first));
            let (mut value, mut chars) = (String::new(), after[usize::from(quote.is_some())..].chars());
            while let Some(c) = chars.next() {
                match (c, quote) {
                    ('\\', Some(_)) => value.push(chars.next()?),
                    (' ' | '\t' | ';', None) => break,
                    _ if Some(c) == quote => break,
                    _ => value.push(c),
                }
            }
            if before.split_whitespace().next_back() == Some(name) {
                return Some(value);
            }
            rest = chars.as_str();
        }
    }
}

fn unescape(value: &str) -> Option<String> {
    let (mut units, mut chars) = (Vec::new(), value.chars());
    while let Some(c) = chars.next() {
        let c = match if c == '\\' { chars.next() } else { None } {
            Some('u') => {
                units.push(u16::from_str_radix(&chars.by_ref().take(4).collect::<String>(), 16).ok()?);
                continue;
            }
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some('f') => '\x0c',
            escaped => escaped.unwrap_or(c),
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_dialects_are_read() {
        let text = "! note\r\n a : \"x\\u00e9\" \r\nsasl.password=p\\w\"\r\nsasl.jaas.config=Module required \\\r\n  \
                    password = \"a username=b \\\\\"c\" username=app;";
        let file = Properties::parse(text).unwrap();
        assert_eq!((file.get(&["b", "a"]), file.get(&["sasl.password"])), (Some("xé"), Some("p\\w\"")));
        assert_eq!(file.jaas_option("password").as_deref(), Some("a username=b \"c"));
        assert_eq!(file.jaas_option("username").as_deref(), Some("app"));
        let error = Properties::parse("a=b\n\nhunter2\n").err().unwrap().to_string();
        assert_eq!(error, "line 3 is not of the form name=value");
    }
}

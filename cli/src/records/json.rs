//! A record as one line of JSON. What `consume` writes, `produce` reads.

use std::borrow::Cow;

use anyhow::{Context as _, Result, bail};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use bytes::Bytes;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use taffrail_protocol::batch::Header;

use super::{Record, Seen};

type Object = Map<String, Value>;

/// Under `name` if the bytes are text, and otherwise under `name_base64`.
fn write_bytes<M: SerializeMap>(map: &mut M, name: &str, bytes: Option<&[u8]>) -> Result<(), M::Error> {
    let (name, text) = match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
        Ok(text) => (Cow::from(name), text.map(Cow::from)),
        Err(binary) => (format!("{name}_base64").into(), Some(BASE64.encode(binary).into())),
    };
    map.serialize_entry(&name, &text)
}

struct HeaderJson<'a>(&'a Header<'a>);

impl Serialize for HeaderJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        write_bytes(&mut map, "key", Some(self.0.key))?;
        write_bytes(&mut map, "value", self.0.value)?;
        map.end()
    }
}

impl Serialize for Seen<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("topic", self.topic)?;
        map.serialize_entry("partition", &self.partition)?;
        map.serialize_entry("offset", &self.offset)?;
        map.serialize_entry("timestamp", &self.timestamp_ms)?;
        write_bytes(&mut map, "key", self.key)?;
        write_bytes(&mut map, "value", self.value)?;
        map.serialize_entry("headers", &self.headers.iter().map(HeaderJson).collect::<Vec<_>>())?;
        map.end()
    }
}

fn text(name: &str, value: Value) -> Result<Option<Bytes>> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.into())),
        _ => bail!("{name:?} must be a string or null"),
    }
}

/// The outer `None` is a field that is not there.
fn take_bytes(object: &mut Object, name: &str) -> Result<Option<Option<Bytes>>> {
    let encoded_name = format!("{name}_base64");
    match (object.remove(name), object.remove(&encoded_name)) {
        (None, None) => Ok(None),
        (Some(plain), None) => text(name, plain).map(Some),
        (None, Some(encoded)) => {
            let decoded = text(&encoded_name, encoded)?.map(|encoded| BASE64.decode(encoded)).transpose();
            Ok(Some(decoded.ok().with_context(|| format!("{encoded_name:?} is not base64"))?.map(Bytes::from)))
        }
        (Some(_), Some(_)) => bail!("it has both {name:?} and {encoded_name:?}"),
    }
}

fn take_number<T: TryFrom<i64>>(object: &mut Object, name: &str, least: i64) -> Result<Option<T>> {
    let number = match object.remove(name) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::String(quoted)) => quoted.trim().parse().ok(),
        Some(bare) => bare.as_i64(),
    };
    let number = number.filter(|number| *number >= least).and_then(|number| T::try_from(number).ok());
    number.map(Some).with_context(|| format!("{name:?} must be a whole number from {least} up"))
}

fn header(header: Value) -> Result<(Bytes, Option<Bytes>)> {
    let Value::Object(mut object) = header else { bail!("a header must be an object with a key and a value") };
    let key = take_bytes(&mut object, "key")?.flatten().context("a header needs a key")?;
    let value = take_bytes(&mut object, "value")?.flatten();
    object.keys().next().map_or(Ok((key, value)), |other| bail!("a header has the unknown field {other:?}"))
}

/// `now_ms` is the time of a record that names none.
pub fn parse(line: &[u8], now_ms: i64) -> Result<Record> {
    let mut object = match serde_json::from_slice(line) {
        Ok(Value::Object(object)) => object,
        Ok(_) => bail!("it is not a JSON object"),
        Err(error) => bail!("it is not JSON: {}", error.to_string().replace(" line 1 column", " column")),
    };
    let (key, value) = (take_bytes(&mut object, "key")?.flatten(), take_bytes(&mut object, "value")?);
    let partition = take_number(&mut object, "partition", 0)?;
    let timestamp_ms = take_number(&mut object, "timestamp", -1)?.unwrap_or(now_ms);
    let headers = match object.remove("headers") {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(headers)) => headers.into_iter().map(header).collect::<Result<_>>()?,
        Some(Value::Object(by_key)) => by_key
            .into_iter()
            .map(|(key, value)| Ok((key.clone().into(), text(&key, value)?)))
            .collect::<Result<_>>()?,
        Some(_) => bail!("\"headers\" must be a list or an object"),
    };
    // A line of the user's own JSON must not pass for a tombstone.
    if let Some(other) = object.keys().find(|name| !["topic", "offset"].contains(&name.as_str())) {
        bail!("it has the unknown field {other:?}; to send each line as a value, leave out --input json");
    }
    let value = value.context("it has no \"value\"; a tombstone has null")?;
    Ok(Record { line: 0, partition, timestamp_ms, key, value, headers })
}

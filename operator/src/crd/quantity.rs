use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

/// A Kubernetes quantity that is not negative, bare or quoted. It keeps its spelling and compares by amount.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Quantity {
    text: String,
    #[serde(skip)]
    thousandths: u128,
}

impl Quantity {
    pub fn parse(text: &str) -> Result<Self, String> {
        let thousandths =
            thousandths(text).ok_or_else(|| format!("{text:?} is not a quantity such as 2, 500m or 10Gi"))?;
        Ok(Self { text: text.to_owned(), thousandths })
    }

    /// Rounded up, and capped.
    pub fn whole(&self) -> i64 {
        i64::try_from(self.thousandths.div_ceil(1000)).unwrap_or(i64::MAX)
    }

    pub fn is_zero(&self) -> bool {
        self.thousandths == 0
    }
}

/// Rounds up, as Kubernetes does.
fn thousandths(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position =
        |suffixes: [&str; 6]| suffixes.iter().position(|known| *known == suffix).map(|index| index as u8 + 1);
    let binary = position(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
    let exponent: i8 = match (suffix, binary, position(["k", "M", "G", "T", "P", "E"])) {
        ("", ..) | (_, Some(_), _) => 0,
        ("m", ..) => -3,
        ("u", ..) => -6,
        ("n", ..) => -9,
        (.., Some(step)) => 3 * step as i8,
        _ => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    let scaled = digits.checked_mul(1 << (10 * binary.unwrap_or(0)))?;
    let shift = i32::from(exponent) + 3 - i32::from(u8::try_from(fraction.len()).ok()?);
    let power = 10u128.checked_pow(shift.unsigned_abs())?;
    if shift >= 0 { scaled.checked_mul(power) } else { Some(scaled.div_ceil(power)) }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.thousandths == other.thousandths
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.thousandths.cmp(&other.thousandths)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Self::parse(&text),
            other => Self::parse(&other.to_string()),
        }
        .map_err(de::Error::custom)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    // Int-or-string would refuse `cpu: 0.5`, which a pod accepts.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts() {
        for (text, expected) in [
            ("2", 2_000),
            ("+2.", 2_000),
            (".5", 500),
            ("500m", 500),
            ("1u", 1),
            ("1.5Ki", 1_536_000),
            ("10Gi", 10_737_418_240_000),
            ("3k", 3_000_000),
            ("1E", 10u128.pow(21)),
            ("1E3", 1_000_000),
            ("25e-2", 250),
        ] {
            assert_eq!(thousandths(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn refusals() {
        for text in ["", ".", "Gi", "-1", "1GB", "1K", "1 Gi", "1.2.3", "1e", "1e127", "1e999", "١", &"9".repeat(60)] {
            assert_eq!(thousandths(text), None, "{text}");
        }
    }
}

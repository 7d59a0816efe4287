//! Writes what is read at each scrape straight into Prometheus's text format. A registry would keep an object for
//! each of a large cluster's series, and sort them all each time.

use std::fmt::Write;

use taffrail_metadata::Image;

use super::catalog::{Family, Kind};

/// The setting `metrics.detail`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Detail {
    Broker,
    Topic,
    Partition,
}

impl Detail {
    pub fn of(image: &Image) -> Self {
        match image.setting::<String>(None, "metrics.detail").as_deref() {
            Some("broker") => Self::Broker,
            Some("topic") => Self::Topic,
            _ => Self::Partition,
        }
    }

    fn keeps(self, label: &str) -> bool {
        match label {
            "partition" => self == Self::Partition,
            "topic" | "consumergroup" => self >= Self::Topic,
            _ => true,
        }
    }
}

#[derive(Default)]
pub(super) struct Page(pub String);

impl Page {
    pub fn set(&mut self, family: &Family, value: f64) {
        self.head(family);
        sample(&mut self.0, family, "", value);
    }

    pub fn add<const N: usize>(&mut self, mut table: Table<N>) {
        table.end_row();
        for (family, text) in table.families.iter().zip(table.texts).filter(|(_, text)| !text.is_empty()) {
            self.head(family);
            self.0.push_str(&text);
        }
    }

    fn head(&mut self, Family { name, kind, help, .. }: &Family) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {}", kind.name());
    }
}

/// Families with the same labels. Rows that differ only in labels that the detail drops become one, so they must
/// follow each other.
pub(super) struct Table<const N: usize> {
    families: [&'static Family; N],
    kept_labels: &'static [&'static str],
    texts: [String; N],
    labels: String,
    next_labels: String,
    values: [Option<f64>; N],
}

impl<const N: usize> Table<N> {
    pub fn new(families: [&'static Family; N], detail: Detail) -> Self {
        let names = families[0].labels;
        debug_assert!(families.iter().all(|family| family.labels == names));
        Self {
            families,
            kept_labels: &names[..names.iter().take_while(|name| detail.keeps(name)).count()],
            texts: [const { String::new() }; N],
            labels: String::new(),
            next_labels: String::new(),
            values: [None; N],
        }
    }

    /// A value of `None` has no series.
    pub fn row(&mut self, labels: &[&str], values: [impl Into<Option<f64>>; N]) {
        write_labels(&mut self.next_labels, self.kept_labels, labels);
        if self.next_labels != self.labels {
            self.end_row();
            std::mem::swap(&mut self.labels, &mut self.next_labels);
        }
        for ((total, value), family) in self.values.iter_mut().zip(values).zip(self.families) {
            let Some(value) = value.into() else { continue };
            *total = match family.kind {
                Kind::Identifier if self.kept_labels.len() < labels.len() => None,
                Kind::Peak => Some(total.map_or(value, |total| total.max(value))),
                _ => Some(total.unwrap_or(0.0) + value),
            };
        }
    }

    fn end_row(&mut self) {
        for ((text, family), value) in self.texts.iter_mut().zip(self.families).zip(&mut self.values) {
            if let Some(value) = value.take() {
                sample(text, family, &self.labels, value);
            }
        }
    }
}

fn write_labels(text: &mut String, names: &[&str], values: &[&str]) {
    text.clear();
    for (name, value) in names.iter().zip(values) {
        text.extend([if text.is_empty() { "{" } else { "," }, name, "=\""]);
        if value.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
            text.push_str(&value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        } else {
            text.push_str(value);
        }
        text.push('"');
    }
    if !text.is_empty() {
        text.push('}');
    }
}

fn sample(text: &mut String, family: &Family, labels: &str, value: f64) {
    text.extend([family.name, labels, " "]);
    // Nearly all are whole numbers, which print several times faster as such.
    let whole = value as i64;
    let _ = if whole as f64 == value { writeln!(text, "{whole}") } else { writeln!(text, "{value}") };
}

pub(super) fn flag(is_set: bool) -> f64 {
    is_set.into()
}

pub(super) fn seconds(ms: i64) -> f64 {
    ms as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::super::catalog::{LAG, LAG_SECONDS, LEADER, REPLICAS};
    use super::*;

    fn samples<const N: usize>(table: Table<N>) -> Vec<String> {
        let mut page = Page::default();
        page.add(table);
        page.0.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    #[test]
    fn less_detail_adds_series_up_or_takes_their_peak() {
        let at = |detail| {
            let mut table = Table::new([LAG, LAG_SECONDS], detail);
            table.row(&["g", "a", "0"], [1.0, 0.5]);
            table.row(&["g", "a", "1"], [2.0, 0.25]);
            table.row(&["g", "b", "0"], [Some(4.0), None]);
            samples(table)
        };
        assert_eq!(at(Detail::Partition).len(), 5);
        let by_topic = [
            r#"kafka_consumergroup_lag{consumergroup="g",topic="a"} 3"#,
            r#"kafka_consumergroup_lag{consumergroup="g",topic="b"} 4"#,
            r#"taffrail_consumergroup_lag_seconds{consumergroup="g",topic="a"} 0.5"#,
        ];
        assert_eq!(at(Detail::Topic), by_topic);
        assert_eq!(at(Detail::Broker), ["kafka_consumergroup_lag 7", "taffrail_consumergroup_lag_seconds 0.5"]);
    }

    #[test]
    fn ids_are_not_added_up() {
        let mut table = Table::new([LEADER, REPLICAS], Detail::Topic);
        table.row(&["a", "0"], [2.0, 3.0]);
        assert_eq!(samples(table), [r#"kafka_topic_partition_replicas{topic="a"} 3"#]);
    }
}

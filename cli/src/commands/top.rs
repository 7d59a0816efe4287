//! `taffrail top`. Rates are differences between two surveys, so they need no metrics port.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use console::Term;
use serde::Serialize;
use serde_json::json;

use super::lag::{self, Lag};
use super::status::findings;
use super::survey::Survey;
use crate::client::{Client, Offsets, Place};
use crate::failure::is_passing;
use crate::ui::{self, Table, Ui, escape, or_dash};
use crate::units::{age, now_ms, parse_duration, size, time};

const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";
const DATED_GROUPS: usize = 10;

#[derive(clap::Args)]
pub struct Top {
    /// The time between two looks
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    interval: Duration,
    /// Stop after this many [default: at Ctrl-C]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

#[derive(Serialize)]
struct Frame<'a> {
    time: String,
    healthy: bool,
    problems: &'a [String],
    brokers: Vec<serde_json::Value>,
    topics: Vec<TopicRate<'a>>,
    groups: Vec<GroupRate>,
}

#[derive(Serialize)]
struct TopicRate<'a> {
    topic: &'a str,
    records_per_second: Option<f64>,
    growth_bytes_per_second: Option<f64>,
    size_bytes: u64,
}

#[derive(Serialize)]
struct GroupRate {
    #[serde(flatten)]
    lag: Lag,
    records_per_second: Option<f64>,
}

/// The survey before this one.
struct Earlier {
    survey: Survey,
    at: Instant,
}

/// How fast these partitions' numbers have risen. One that fell, by retention or a rewind, counts as still.
fn rate<'a>(now: impl Iterator<Item = (&'a Place, i64)>, before: impl Fn(&Place) -> Option<i64>, seconds: f64) -> f64 {
    let risen: i64 = now.filter_map(|(place, value)| Some((value - before(place)?).max(0))).sum();
    (risen as f64 / seconds * 10.0).round() / 10.0
}

fn of_topic<'a, T: Copy>(all: &'a BTreeMap<Place, T>, name: &str) -> impl Iterator<Item = (&'a Place, T)> + use<'a, T> {
    all.range(Place::new(name, 0)..=Place::new(name, i32::MAX)).map(|(place, value)| (place, *value))
}

impl Top {
    pub async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        let (screen, mut earlier) = (Term::stdout(), None);
        for number in 1.. {
            let at = Instant::now();
            match Survey::take(client).await {
                Ok(survey) => {
                    let lags = lag::rank(client, &survey.groups, &survey.ends, &survey.leaders, DATED_GROUPS).await;
                    let frame = Frame::new(&survey, lags, earlier.as_ref(), at);
                    match screen.size_checked().or(screen.is_term().then(|| screen.size())) {
                        _ if ui.is_json() => ui::print(ui::json_line(&frame)?)?,
                        Some((rows, columns)) => ui::print(fit(&frame.text(&survey, rows.into()), rows, columns))?,
                        None => ui::print(frame.text(&survey, usize::MAX) + "\n")?,
                    }
                    earlier = Some(Earlier { survey, at });
                }
                Err(error) if is_passing(&error) && self.count.is_none() => ui::warn(format_args!("{error:#}")),
                Err(error) => return Err(error),
            }
            if Some(number) == self.count {
                break;
            }
            tokio::time::sleep(self.interval.saturating_sub(at.elapsed())).await;
        }
        Ok(())
    }
}

fn fit(text: &str, rows: u16, columns: u16) -> String {
    let lines = text.lines().take(usize::from(rows).saturating_sub(1));
    let lines: Vec<_> = lines.map(|line| console::truncate_str(line, columns.into(), "")).collect();
    format!("{HOME_AND_CLEAR}{}", lines.join("\n"))
}

impl<'a> Frame<'a> {
    fn new(survey: &'a Survey, lags: Vec<Lag>, earlier: Option<&Earlier>, at: Instant) -> Self {
        let earlier = earlier.map(|earlier| (&earlier.survey, (at - earlier.at).as_secs_f64()));
        let written = |now: &mut dyn Iterator<Item = (&Place, i64)>| {
            earlier.map(|(before, seconds)| rate(now, |place| before.ends.get(place).copied(), seconds))
        };
        let brokers = survey.brokers.iter().map(|row| {
            let led = survey.ends.iter().filter(|(place, _)| survey.leaders.get(place) == Some(&row.id));
            let mut value = json!(row);
            value["records_per_second"] = json!(written(&mut led.map(|(place, end)| (place, *end))));
            value
        });
        let topics = survey.topics.iter().filter(|topic| !topic.is_internal).map(|topic| {
            let sizes = || of_topic(&survey.sizes, &topic.name).map(|(place, bytes)| (place, bytes as i64));
            let growth = |(before, seconds): (&Survey, f64)| {
                rate(sizes(), |place| before.sizes.get(place).map(|bytes| *bytes as i64), seconds)
            };
            TopicRate {
                topic: &topic.name,
                records_per_second: written(&mut of_topic(&survey.ends, &topic.name)),
                growth_bytes_per_second: earlier.map(growth),
                size_bytes: sizes().map(|(_, bytes)| bytes as u64).sum(),
            }
        });
        let mut topics: Vec<_> = topics.collect();
        topics.sort_by_key(|row| {
            std::cmp::Reverse(((row.records_per_second.unwrap_or(0.0) * 10.0) as u64, row.size_bytes))
        });
        let groups = lags.into_iter().map(|lag| {
            let records_per_second = earlier.and_then(|(before, seconds)| {
                let (now, before) = (committed(survey, &lag.group)?, committed(before, &lag.group)?);
                Some(rate(
                    now.iter().map(|(place, offset)| (place, *offset)),
                    |place| before.get(place).copied(),
                    seconds,
                ))
            });
            GroupRate { lag, records_per_second }
        });
        let (healthy, problems) = (survey.problems.is_empty(), &survey.problems);
        Self { time: time(now_ms()), healthy, problems, brokers: brokers.collect(), topics, groups: groups.collect() }
    }

    /// Topics and groups share what is left of `rows`.
    fn text(&self, survey: &Survey, rows: usize) -> String {
        let shown = |rate: Option<f64>| or_dash(rate.map(|rate| format!("{rate:.1}")));
        let mut brokers = Table::new(&[">BROKER", "STATE", ">LEADERS", ">RECORDS/S", ">DATA", ">DISK"]);
        for (row, value) in survey.brokers.iter().zip(&self.brokers) {
            let (rate, data) = (shown(value["records_per_second"].as_f64()), or_dash(row.data_bytes.map(size)));
            let disk = or_dash(row.disk_percent().map(|percent| format!("{percent}%")));
            brokers.row(&[&row.id, &row.state.name(), &row.leaders, &rate, &data, &disk]);
        }
        let heading = format!("{}\n{}\n{}", escape(&survey.headline()), self.time, findings(survey));
        let heading = format!("{}\n\n{brokers}", heading.trim_end());
        // Two blank lines, two headings and the cursor's line.
        let room = rows.saturating_sub(heading.lines().count() + 5);
        let group_rows = self.groups.len().min((room / 2).max(room.saturating_sub(self.topics.len())));
        let mut topics = Table::new(&["TOPIC", ">RECORDS/S", ">GROWTH/S", ">SIZE"]);
        for row in self.topics.iter().take(room - group_rows) {
            let growth = or_dash(row.growth_bytes_per_second.map(|bytes| size(bytes as u64)));
            topics.row(&[&row.topic, &shown(row.records_per_second), &growth, &size(row.size_bytes)]);
        }
        let mut groups = Table::new(&["GROUP", "STATE", ">MEMBERS", ">RECORDS/S", ">LAG", ">BEHIND BY"]);
        for GroupRate { lag, records_per_second } in &self.groups[..group_rows] {
            let (rate, behind) = (shown(*records_per_second), or_dash(lag.lag_seconds.map(age)));
            groups.row(&[&lag.group, &lag.state, &lag.members, &rate, &or_dash(lag.lag), &behind]);
        }
        format!("{heading}\n\n{topics}\n\n{groups}")
    }
}

fn committed<'a>(survey: &'a Survey, group: &str) -> Option<&'a Offsets> {
    let found = survey.groups.binary_search_by(|known| known.name.as_str().cmp(group));
    found.ok().map(|index| &survey.groups[index].offsets)
}

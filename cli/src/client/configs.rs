//! The settings of topics and brokers.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context as _, Result};
use serde::Serialize;
use taffrail_metadata::BrokerId;
use taffrail_protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use taffrail_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};

use super::Client;
use crate::failure::{check, only};

const TOPICS_PER_REQUEST: usize = 10_000;

pub enum Subject {
    Topic(String),
    Broker(BrokerId),
    AllBrokers,
}

#[derive(Serialize)]
pub struct Config {
    pub name: String,
    pub value: Option<String>,
    pub source: &'static str,
    pub read_only: bool,
}

impl Subject {
    fn resource(&self) -> (i8, String) {
        match self {
            Self::Topic(name) => (2, name.clone()),
            Self::Broker(id) => (4, id.to_string()),
            Self::AllBrokers => (4, String::new()),
        }
    }

    fn asking_for(&self, configuration_keys: Option<Vec<String>>) -> DescribeConfigsResource {
        let (resource_type, resource_name) = self.resource();
        DescribeConfigsResource { resource_type, resource_name, configuration_keys }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "the topic {name}"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::AllBrokers => f.write_str("all brokers"),
        }
    }
}

impl Client {
    /// By name.
    pub async fn configs(&self, subject: &Subject) -> Result<Vec<Config>> {
        let request = DescribeConfigsRequest { resources: vec![subject.asking_for(None)], ..Default::default() };
        let broker = if let Subject::Broker(id) = subject { Some(*id) } else { None };
        let attempt = async || {
            let found = only(self.ask(broker, &request).await?.results)?;
            check(found.error_code, found.error_message.as_deref()).map(|()| found.configs)
        };
        let found = self.retry(attempt).await.with_context(|| format!("cannot read the configs of {subject}"))?;
        let configs = found.into_iter().map(|config| {
            let source = match config.config_source {
                1 => "topic",
                2 => "broker",
                3 => "all-brokers",
                4 => "declared",
                _ => "default",
            };
            Config { name: config.name, value: config.value, source, read_only: config.read_only }
        });
        let mut configs: Vec<_> = configs.collect();
        configs.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(configs)
    }

    /// Leaves out the topics whose configs we may not read.
    pub async fn min_isr(&self, topics: &[&str]) -> Result<BTreeMap<String, usize>> {
        let mut found = BTreeMap::new();
        for topics in topics.chunks(TOPICS_PER_REQUEST) {
            let ask = |name: &&str| Subject::Topic((*name).into()).asking_for(Some(vec!["min.insync.replicas".into()]));
            let request = DescribeConfigsRequest { resources: topics.iter().map(ask).collect(), ..Default::default() };
            found.extend(self.admin(&request, Ok).await?.results.into_iter().filter_map(|topic| {
                Some((topic.resource_name, topic.configs.first()?.value.as_ref()?.parse::<usize>().ok()?))
            }));
        }
        Ok(found)
    }

    /// A value of `None` removes the config. With `validate_only`, nothing changes.
    pub async fn alter(
        &self,
        subject: &Subject,
        edits: &[(String, Option<String>)],
        validate_only: bool,
    ) -> Result<()> {
        let configs = edits.iter().cloned().map(|(name, value)| AlterableConfig {
            name,
            config_operation: i8::from(value.is_none()),
            value,
        });
        let (resource_type, resource_name) = subject.resource();
        let resources = vec![AlterConfigsResource { resource_type, resource_name, configs: configs.collect() }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only };
        let altered = self.admin(&request, |answer| {
            only(answer.responses).and_then(|outcome| check(outcome.error_code, outcome.error_message.as_deref()))
        });
        altered.await.with_context(|| format!("cannot change the configs of {subject}"))
    }
}

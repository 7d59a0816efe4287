use std::collections::BTreeSet;

use taffrail_access::Resource as Guarded;
use taffrail_metadata::config::{
    GROUP_SETTINGS, Kind, Scope, Setting, Source, Sourced, TOPIC_SETTINGS, broker_settings, find_broker_setting,
};
use taffrail_metadata::{BrokerId, Image, Operation, Topic, check_topic_name};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult, DescribeConfigsResponse,
    DescribeConfigsResult, DescribeConfigsSynonym,
};

use super::admin::{Failure, error_of};
use super::{Call, Guard, Screened, Serve};

pub(super) const TOPIC_RESOURCE: i8 = 2;
pub(super) const BROKER_RESOURCE: i8 = 4;
pub(super) const GROUP_RESOURCE: i8 = 32;
/// Each answer lists every config, so the response is far larger than the request.
const MAX_RESOURCES_PER_REQUEST: usize = 20_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    Topic(String),
    Group(String),
    /// `None` is the default for all brokers.
    Broker(Option<BrokerId>),
}

impl Resource {
    /// Fails also if the caller may not do `operation` to it.
    pub fn parse(kind: i8, name: &str, operation: Operation, call: &Call) -> Result<Self, Failure> {
        let guarded = match kind {
            TOPIC_RESOURCE => Guarded::Topic(name),
            GROUP_RESOURCE => Guarded::Group(name),
            _ => Guarded::Cluster,
        };
        call.check(operation, guarded).map_err(Failure::denied)?;
        match kind {
            TOPIC_RESOURCE => Ok(Self::Topic(name.to_owned())),
            GROUP_RESOURCE if name.is_empty() => Err(Failure::invalid("the group id is empty")),
            GROUP_RESOURCE => Ok(Self::Group(name.to_owned())),
            BROKER_RESOURCE if name.is_empty() => Ok(Self::Broker(None)),
            BROKER_RESOURCE => match name.parse() {
                Ok(id) => Ok(Self::Broker(Some(id))),
                Err(_) => Err(Failure::invalid(format!("a broker is named by its id, not {name:?}"))),
            },
            _ => Err(Failure::invalid(format!("only topics, groups and brokers have configs, not type {kind}"))),
        }
    }
}

pub(super) fn source_code(source: Source) -> i8 {
    match source {
        Source::Topic => 1,
        Source::OneBroker => 2,
        Source::AllBrokers => 3,
        Source::Declared => 4,
        Source::Default => 5,
        Source::Group => 8,
    }
}

fn type_code(kind: Kind) -> i8 {
    match kind {
        Kind::Flag => 1,
        Kind::OneOf(_) | Kind::Text => 2,
        Kind::Int { .. } => 3,
        Kind::Long { .. } => 5,
        Kind::Double { .. } => 6,
        Kind::ListOf(_) | Kind::Replicas => 7,
    }
}

/// Defaults that follow from the cluster's size. Tools expect a number for these.
fn derived_default(name: &'static str, replication_factor: usize) -> Option<Sourced<'static>> {
    let value = match name {
        "min.insync.replicas" => taffrail_metadata::default_min_isr(replication_factor),
        "default.replication.factor" | "offsets.topic.replication.factor" => replication_factor,
        _ => return None,
    };
    Some(Sourced { name, value: value.to_string().into(), source: Source::Default })
}

pub(super) fn topic_values<'a>(
    image: &'a Image,
    topic: &'a Topic,
    setting: &'static Setting,
) -> impl Iterator<Item = Sourced<'a>> {
    let factor = topic.partitions.first().map_or(1, |first| first.replication_factor());
    image.topic_values(&topic.configs, setting).chain(derived_default(setting.name, factor))
}

struct Describer<'a> {
    request: &'a DescribeConfigsRequest,
    call: &'a Call,
    image: &'a Image,
}

impl Describer<'_> {
    fn entry<'a>(&self, setting: &Setting, values: impl Iterator<Item = Sourced<'a>>) -> DescribeConfigsResourceResult {
        let (mut values, default) = (values.peekable(), source_code(Source::Default));
        let (value, config_source) =
            values.peek().map_or((None, default), |top| (Some(top.value.to_string()), source_code(top.source)));
        let synonyms = match self.request.include_synonyms {
            true => values.map(|found| self.synonym(setting, found)).collect(),
            false => Vec::new(),
        };
        DescribeConfigsResourceResult {
            name: setting.name.to_owned(),
            value,
            read_only: setting.scope != Scope::Cluster,
            is_default: config_source == default,
            config_source,
            is_sensitive: false,
            synonyms,
            config_type: type_code(setting.kind),
            documentation: self.request.include_documentation.then(|| setting.doc.to_owned()),
        }
    }

    /// A value that is inherited under another name is shown as it was set, in the unit of that name.
    fn synonym(&self, setting: &Setting, found: Sourced<'_>) -> DescribeConfigsSynonym {
        let origin = find_broker_setting(found.name).ok().filter(|origin| origin.name != setting.name);
        let as_set =
            origin.and_then(|origin| self.image.broker_values(None, origin).find(|v| v.source == found.source));
        let Sourced { name, value, source } = as_set.unwrap_or(found);
        DescribeConfigsSynonym { name: name.to_owned(), value: Some(value.into_owned()), source: source_code(source) }
    }

    /// Each resource is described once, so that the response is no larger than the cluster makes it.
    fn describe(
        &self,
        asked: &DescribeConfigsResource,
        described: &mut BTreeSet<Resource>,
    ) -> Result<Vec<DescribeConfigsResourceResult>, Failure> {
        if self.request.resources.len() > MAX_RESOURCES_PER_REQUEST {
            return Err(Failure::invalid(format!(
                "one request describes at most {MAX_RESOURCES_PER_REQUEST} resources"
            )));
        }
        let (broker, image) = (self.call.broker(), self.image);
        let keys = asked.configuration_keys.as_deref().unwrap_or_default();
        let wanted = |setting: &&Setting| keys.is_empty() || keys.iter().any(|key| key == setting.name);
        let resource =
            Resource::parse(asked.resource_type, &asked.resource_name, Operation::DescribeConfigs, self.call)?;
        if !described.insert(resource.clone()) {
            return Err(Failure::invalid("the request names this resource more than once"));
        }
        match resource {
            Resource::Topic(name) => {
                check_topic_name(&name)?;
                let unknown =
                    || Failure::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, format!("there is no topic {name:?}"));
                let topic = image.topic_named(&name).ok_or_else(unknown)?;
                let entry = |setting| self.entry(setting, topic_values(image, topic, setting));
                Ok(TOPIC_SETTINGS.iter().filter(wanted).map(entry).collect())
            }
            Resource::Group(id) => {
                let entry = |setting| self.entry(setting, image.group_values(&id, setting));
                Ok(GROUP_SETTINGS.iter().filter(wanted).map(entry).collect())
            }
            Resource::Broker(None) => {
                let set = broker_settings().iter().filter(|setting| image.cluster_configs.contains_key(setting.name));
                Ok(set.filter(wanted).map(|setting| self.entry(setting, image.broker_values(None, setting))).collect())
            }
            Resource::Broker(Some(id)) if id == broker.me.id => {
                let entry = |setting: &'static Setting| {
                    let own = broker.settings.given.get(setting.name).filter(|_| setting.scope != Scope::Cluster);
                    let own = own.map(|v| Sourced { name: setting.name, value: v.into(), source: Source::Declared });
                    let derived = derived_default(setting.name, image.automatic_replication_factor());
                    self.entry(setting, own.into_iter().chain(image.broker_values(Some(id), setting)).chain(derived))
                };
                Ok(broker_settings().iter().filter(wanted).map(entry).collect())
            }
            Resource::Broker(Some(id)) => Err(Failure::invalid(format!("this is broker {}, not {id}", broker.me.id))),
        }
    }
}

impl Serve for DescribeConfigsRequest {
    /// Each resource is checked as it is parsed.
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<DescribeConfigsResponse> {
        Screened::Pass
    }

    async fn serve(self, call: Call) -> DescribeConfigsResponse {
        let hosted = call.broker().hosted();
        let describer = Describer { request: &self, call: &call, image: &hosted.image };
        let mut described = BTreeSet::new();
        let results = self.resources.iter().map(|asked| {
            let configs = describer.describe(asked, &mut described);
            let (error_code, error_message) = error_of(&configs);
            DescribeConfigsResult {
                error_code,
                error_message,
                resource_type: asked.resource_type,
                resource_name: asked.resource_name.clone(),
                configs: configs.unwrap_or_default(),
            }
        });
        DescribeConfigsResponse { results: results.collect(), ..Default::default() }
    }
}

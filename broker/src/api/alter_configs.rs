use taffrail_metadata::proposals::{self, ConfigEdit};
use taffrail_metadata::{Image, Operation};
use taffrail_protocol::messages::alter_configs::{
    AlterConfigsRequest, AlterConfigsResourceResponse, AlterConfigsResponse,
};

use super::admin::{Failure, Mode, change_each, error_of, repeated, timeout};
use super::describe_configs::Resource;
use super::{Call, Guard, Screened, Serve};

/// One resource's part of a request, of this API or the incremental one.
pub(super) struct Alteration<'a> {
    pub resource_type: i8,
    pub resource_name: &'a str,
    pub config_names: Vec<&'a str>,
    pub edits: Result<Vec<ConfigEdit>, Failure>,
}

pub(super) async fn alter(call: &Call, alterations: Vec<Alteration<'_>>, mode: Mode) -> Vec<Result<(), Failure>> {
    let twice = repeated(alterations.iter().map(|each| (each.resource_type, each.resource_name)));
    let items = alterations.into_iter().zip(twice).map(|(each, twice)| {
        if twice || repeated(each.config_names.iter()).contains(&true) {
            return Err(Failure::invalid("the request names a resource, or one of its configs, more than once"));
        }
        Ok((Resource::parse(each.resource_type, each.resource_name, Operation::AlterConfigs, call)?, each.edits?))
    });
    let propose = |image: &Image, (resource, edits): &(Resource, Vec<ConfigEdit>)| match resource {
        Resource::Topic(name) => proposals::alter_topic_configs(image, name, edits),
        Resource::Group(id) => proposals::alter_group_configs(image, id, edits),
        Resource::Broker(id) => proposals::alter_broker_configs(image, *id, edits),
    };
    change_each(call.broker(), items.collect(), mode, timeout(0), propose, |_, _| ()).await
}

impl Serve for AlterConfigsRequest {
    const HOLDS_BACK_WRITES: bool = true;

    /// Each resource is checked as it is parsed.
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<AlterConfigsResponse> {
        Screened::Pass
    }

    async fn serve(self, call: Call) -> AlterConfigsResponse {
        let alterations = self.resources.iter().map(|resource| {
            // A null value leaves the config at its default, like one that is not named.
            let sets = resource.configs.iter().filter_map(|c| Some(ConfigEdit::Set(c.name.clone(), c.value.clone()?)));
            Alteration {
                resource_type: resource.resource_type,
                resource_name: &resource.resource_name,
                config_names: resource.configs.iter().map(|config| config.name.as_str()).collect(),
                edits: Ok([ConfigEdit::Clear].into_iter().chain(sets).collect()),
            }
        });
        let results = alter(&call, alterations.collect(), Mode::of(self.validate_only)).await;
        let responses = self.resources.into_iter().zip(results).map(|(resource, result)| {
            let ((error_code, error_message), resource_type) = (error_of(&result), resource.resource_type);
            AlterConfigsResourceResponse {
                error_code,
                error_message,
                resource_type,
                resource_name: resource.resource_name,
            }
        });
        AlterConfigsResponse { responses: responses.collect(), ..Default::default() }
    }
}

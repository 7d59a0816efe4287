use taffrail_metadata::proposals::ConfigEdit;
use taffrail_protocol::messages::incremental_alter_configs::{
    AlterConfigsResourceResponse, AlterableConfig, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};

use super::admin::{Failure, Mode, error_of};
use super::alter_configs::{Alteration, alter};
use super::{Call, Guard, Screened, Serve};

fn parse(config: &AlterableConfig) -> Result<ConfigEdit, Failure> {
    let name = config.name.clone();
    match (config.config_operation, config.value.clone()) {
        (0, Some(value)) => Ok(ConfigEdit::Set(name, value)),
        (1, _) => Ok(ConfigEdit::Delete(name)),
        (2, Some(value)) => Ok(ConfigEdit::Append(name, value)),
        (3, Some(value)) => Ok(ConfigEdit::Subtract(name, value)),
        (0..=3, None) => Err(Failure::invalid(format!("the value of {name:?} is null"))),
        (operation, _) => Err(Failure::invalid(format!("unknown operation {operation} on {name:?}"))),
    }
}

impl Serve for IncrementalAlterConfigsRequest {
    const HOLDS_BACK_WRITES: bool = true;

    /// Each resource is checked as it is parsed.
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<IncrementalAlterConfigsResponse> {
        Screened::Pass
    }

    async fn serve(self, call: Call) -> IncrementalAlterConfigsResponse {
        let alterations = self.resources.iter().map(|resource| Alteration {
            resource_type: resource.resource_type,
            resource_name: &resource.resource_name,
            config_names: resource.configs.iter().map(|config| config.name.as_str()).collect(),
            edits: resource.configs.iter().map(parse).collect(),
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
        IncrementalAlterConfigsResponse { responses: responses.collect(), ..Default::default() }
    }
}

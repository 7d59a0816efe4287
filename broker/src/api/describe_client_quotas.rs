use taffrail_access::Resource;
use taffrail_metadata::{Entity, Flow, Operation, Quotas, Subject};
use taffrail_protocol::messages::describe_client_quotas::{
    ComponentData, DescribeClientQuotasRequest, DescribeClientQuotasResponse, EntityData, EntryData, ValueData,
};

use super::admin::{Failure, error_of, repeated};
use super::{Call, Guard, Screened, Serve};

pub(super) const USER: &str = "user";
pub(super) const CLIENT: &str = "client-id";
/// Kafka has quotas for addresses too. Tools ask for them, and are told of none.
const ADDRESS: &str = "ip";

pub(super) fn key_of(flow: Flow) -> &'static str {
    match flow {
        Flow::Produce => "producer_byte_rate",
        Flow::Fetch => "consumer_byte_rate",
    }
}

fn subjects(entity: &Entity) -> impl Iterator<Item = (&'static str, &Subject)> {
    [(USER, &entity.user), (CLIENT, &entity.client)].into_iter().filter(|(_, subject)| **subject != Subject::Absent)
}

fn fits(component: &ComponentData, subject: &Subject) -> bool {
    match (component.match_type, subject) {
        (0, Subject::Named(name)) => component.r#match.as_ref() == Some(name),
        (1, Subject::Default) | (2, _) => true,
        _ => false,
    }
}

fn describe(request: &DescribeClientQuotasRequest, quotas: &Quotas) -> Result<Vec<EntryData>, Failure> {
    let components = &request.components;
    let is_valid = |one: &ComponentData| {
        [USER, CLIENT, ADDRESS].contains(&&one.entity_type[..]) && (0..=2).contains(&one.match_type)
    };
    if !components.iter().all(is_valid) || repeated(components.iter().map(|one| &one.entity_type)).contains(&true) {
        return Err(Failure::invalid(format!(
            "a filter names each of {USER} and {CLIENT} at most once, with a match type from 0 to 2"
        )));
    }
    let passes = |entity: &Entity| {
        components
            .iter()
            .all(|one| subjects(entity).any(|(kind, subject)| kind == one.entity_type && fits(one, subject)))
            && (!request.strict || subjects(entity).count() == components.len())
    };
    let entries = quotas.all().chunk_by(|one, next| one.0 == next.0).filter(|own| passes(&own[0].0)).map(|own| {
        let entity = subjects(&own[0].0).map(|(kind, subject)| EntityData {
            entity_type: kind.to_owned(),
            entity_name: if let Subject::Named(name) = subject { Some(name.clone()) } else { None },
        });
        let values = own.iter().map(|(_, flow, rate)| ValueData { key: key_of(*flow).to_owned(), value: *rate as f64 });
        EntryData { entity: entity.collect(), values: values.collect() }
    });
    Ok(entries.collect())
}

impl Serve for DescribeClientQuotasRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<DescribeClientQuotasResponse> {
        let refusal = |error_code| DescribeClientQuotasResponse { error_code, entries: None, ..Default::default() };
        guard.require(Operation::DescribeConfigs, Resource::Cluster, refusal)
    }

    async fn serve(self, call: Call) -> DescribeClientQuotasResponse {
        let entries = describe(&self, &call.broker().hosted().image.access.quotas);
        let (error_code, error_message) = error_of(&entries);
        DescribeClientQuotasResponse { error_code, error_message, entries: entries.ok(), ..Default::default() }
    }
}

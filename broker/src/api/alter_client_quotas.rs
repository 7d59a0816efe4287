use taffrail_access::Resource;
use taffrail_metadata::{Entity, Flow, Image, Operation, Subject, proposals};
use taffrail_protocol::messages::alter_client_quotas::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, EntryData, EntryResult, OpData,
};

use super::admin::{Failure, Mode, change_each, error_of, repeated, timeout};
use super::describe_client_quotas::{CLIENT, USER, key_of};
use super::{Call, Guard, Screened, Serve};

type Edit = (Flow, Option<u64>);

fn parse_edit(op: &OpData) -> Result<Edit, Failure> {
    let flows = [Flow::Produce, Flow::Fetch];
    let Some(flow) = flows.into_iter().find(|flow| key_of(*flow) == op.key) else {
        return Err(Failure::invalid(format!("the quotas are {}, not {:?}", flows.map(key_of).join(" and "), op.key)));
    };
    if !op.remove && (op.value.fract() != 0.0 || !(1.0..=i64::MAX as f64).contains(&op.value)) {
        return Err(Failure::invalid(format!("{} is a whole number of bytes a second, from 1 up", op.key)));
    }
    Ok((flow, (!op.remove).then_some(op.value as u64)))
}

fn parse(entry: &EntryData) -> Result<(Entity, Vec<Edit>), Failure> {
    let subject = |kind| match entry.entity.iter().find(|part| part.entity_type == kind) {
        None => Subject::Absent,
        Some(part) => part.entity_name.clone().map_or(Subject::Default, Subject::Named),
    };
    let entity = Entity { user: subject(USER), client: subject(CLIENT) };
    let count = [&entity.user, &entity.client].into_iter().filter(|subject| **subject != Subject::Absent).count();
    if count == 0 || count != entry.entity.len() {
        return Err(Failure::invalid(format!("a quota is for a {USER}, a {CLIENT}, or one of each")));
    }
    if repeated(entry.ops.iter().map(|op| &op.key)).contains(&true) {
        return Err(Failure::invalid("one quota is changed twice"));
    }
    Ok((entity, entry.ops.iter().map(parse_edit).collect::<Result<_, _>>()?))
}

fn respond(
    entries: Vec<EntryData>,
    results: impl IntoIterator<Item = Result<(), Failure>>,
) -> AlterClientQuotasResponse {
    let entries = entries.into_iter().zip(results).map(|(entry, result)| {
        let (error_code, error_message) = error_of(&result);
        EntryResult { error_code, error_message, entity: entry.entity }
    });
    AlterClientQuotasResponse { entries: entries.collect(), ..Default::default() }
}

impl Serve for AlterClientQuotasRequest {
    const HOLDS_BACK_WRITES: bool = true;

    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<AlterClientQuotasResponse> {
        let refusal = |code| respond(std::mem::take(&mut self.entries), std::iter::repeat(Err(Failure::denied(code))));
        guard.require(Operation::AlterConfigs, Resource::Cluster, refusal)
    }

    async fn serve(self, call: Call) -> AlterClientQuotasResponse {
        let change = |image: &Image, (entity, edits): &(Entity, Vec<Edit>)| {
            let each = edits.iter().map(|&(flow, rate)| proposals::set_quota(image, entity, flow, rate));
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        };
        let (items, mode) = (self.entries.iter().map(parse).collect(), Mode::of(self.validate_only));
        respond(self.entries, change_each(call.broker(), items, mode, timeout(0), change, |_, _| ()).await)
    }
}

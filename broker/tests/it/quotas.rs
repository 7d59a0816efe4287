//! Quotas: their admin APIs, and the throttling. A slow machine can only make a throttled client slower.

use std::time::{Duration, Instant};

use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::alter_client_quotas::{AlterClientQuotasRequest, EntryData, OpData};
use taffrail_protocol::messages::describe_client_quotas::{ComponentData, DescribeClientQuotasRequest, EntityData};

use crate::sasl::{guarded, log_in};
use crate::support::*;

pub fn setting(entity: &[(&str, Option<&str>)], key: &str, value: Option<f64>) -> AlterClientQuotasRequest {
    let entity =
        entity.iter().map(|&(kind, name)| EntityData { entity_type: kind.into(), entity_name: name.map(Into::into) });
    let ops = vec![OpData { key: key.into(), value: value.unwrap_or_default(), remove: value.is_none() }];
    AlterClientQuotasRequest { entries: vec![EntryData { entity: entity.collect(), ops }], validate_only: false }
}

#[test]
fn a_user_over_its_quota_is_told_to_wait_and_others_are_not() {
    let (cluster, connect) = guarded(&[]);
    let (mut admin, mut other) = (cluster.client(0), connect());
    log_in(&mut other, "other");
    let topic = admin.create("t", 1, &[]);
    let write = produce_request(&topic, [(0, sized_batch(500_000))]);
    for rate in [Some(1_000.0), None] {
        for key in ["producer_byte_rate", "consumer_byte_rate"] {
            admin.ask(&setting(&[("user", Some("app"))], key, rate));
        }
        let mut app = connect();
        log_in(&mut app, "app");
        assert_eq!(other.ask(&write).throttle_time_ms, 0);
        let fetched = app.ask(&fetch_request(&topic, &[(0, 0)]));
        let throttles = [fetched.throttle_time_ms, app.ask(&write).throttle_time_ms];
        assert_eq!((throttles, batches_of(&only(fetched)).is_empty()), ([rate.map_or(0, |_| 20_000); 2], false));
    }
}

#[test]
fn a_client_that_ignores_the_throttle_and_reconnects_still_keeps_to_its_quota() {
    let cluster = Cluster::single();
    let topic = cluster.client(0).create("t", 1, &[]);
    for key in ["producer_byte_rate", "consumer_byte_rate"] {
        cluster.client(0).ask(&setting(&[("client-id", None)], key, Some(400_000.0)));
    }
    // Before the fifth, 800,000 bytes must be earned, less one second's burst.
    let five_times = |act: &dyn Fn(&mut Client)| {
        let started = Instant::now();
        (0..5).for_each(|_| act(&mut cluster.client(0)));
        assert!(started.elapsed() >= Duration::from_millis(990), "{:?}", started.elapsed());
    };
    five_times(&|client| _ = client.produce(&topic, sized_batch(200_000)));
    five_times(&|client| assert_eq!(batches_of(&client.fetch(&topic, 4)).len(), 1));
}

#[test]
fn quotas_are_described_by_filter_and_bad_ones_refused() {
    let cluster = Cluster::single();
    let mut admin = cluster.client(0);
    let (user, key) = (("user", Some("app")), "producer_byte_rate");
    let entities: [&[_]; 4] = [&[user], &[user, ("client-id", None)], &[("user", None)], &[("client-id", Some("c"))]];
    for (rate, entity) in (1..).zip(entities) {
        assert_eq!(
            admin.ask_at(rate % 2, &setting(entity, key, Some(rate.into()))).entries[0].error_code,
            ErrorCode::NONE
        );
    }
    admin.ask(&AlterClientQuotasRequest { validate_only: true, ..setting(&[user], key, None) });
    let bad =
        [0.0, -1.0, 1.5, f64::NAN, f64::INFINITY].map(|rate| setting(&[user], key, Some(rate))).into_iter().chain([
            setting(&[user], "request_percentage", Some(1.0)),
            setting(&[("ip", None)], key, Some(1.0)),
            setting(&[user, user], key, Some(1.0)),
            setting(&[], key, Some(1.0)),
        ]);
    for request in bad {
        assert_eq!(admin.ask(&request).entries[0].error_code, ErrorCode::INVALID_REQUEST, "{request:?}");
    }
    let cases: [(&[_], _, &[f64]); 5] = [
        (&[], false, &[4.0, 3.0, 1.0, 2.0]),
        (&[("user", 0)], false, &[1.0, 2.0]),
        (&[("user", 0)], true, &[1.0]),
        (&[("user", 1)], false, &[3.0]),
        (&[("client-id", 2)], false, &[4.0, 2.0]),
    ];
    for (version, (filter, strict, expected)) in (0..).zip(cases) {
        let component = |&(kind, match_type): &(&str, i8)| ComponentData {
            entity_type: kind.into(),
            match_type,
            r#match: Some("app".into()),
        };
        let request = DescribeClientQuotasRequest { components: filter.iter().map(component).collect(), strict };
        let rates: Vec<_> =
            admin.ask_at(version % 2, &request).entries.unwrap().iter().map(|entry| entry.values[0].value).collect();
        assert_eq!(rates, expected, "{request:?}");
    }
}

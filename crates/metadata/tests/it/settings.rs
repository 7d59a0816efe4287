//! The setting tables, and which value is in force.

use std::sync::Arc;

use taffrail_metadata::config::{Configs, GROUP_SETTINGS, TOPIC_SETTINGS, broker_settings, check_broker_setting};
use taffrail_metadata::proposals::{self, ConfigEdit};

use crate::cluster::Cluster;

#[test]
fn names_are_unique_and_defaults_are_in_normal_form() {
    for table in [TOPIC_SETTINGS, GROUP_SETTINGS, broker_settings()] {
        for setting in table {
            assert_eq!(table.iter().filter(|other| other.name == setting.name).count(), 1, "{}", setting.name);
            assert_eq!(setting.default.map(|value| setting.check(value).unwrap()).as_deref(), setting.default);
        }
    }
}

#[test]
fn a_topics_own_value_beats_the_admin_apis_which_beats_the_declared_one() {
    let mut cluster = Cluster::with_partition(&[0]);
    let retention =
        |cluster: &Cluster| cluster.image.topic_config(&cluster.image.topic_named("t").unwrap().configs).retention_ms;
    assert_eq!(retention(&cluster), Some(604_800_000));
    cluster
        .run(|image| proposals::declare(image, None, [("log.retention.hours".into(), " '2' ".into())].into()))
        .unwrap();
    assert_eq!(retention(&cluster), Some(7_200_000));
    let forever = [ConfigEdit::Set("log.retention.minutes".into(), "-1".into())];
    cluster.run(|image| proposals::alter_broker_configs(image, None, &forever)).unwrap();
    assert_eq!(retention(&cluster), None);
    cluster.set("retention.ms", "5");
    assert_eq!(retention(&cluster), Some(5));
}

#[test]
fn a_groups_configs_stay_within_their_bounds() {
    let mut cluster = Cluster::with_partition(&[0]);
    for setting in GROUP_SETTINGS {
        assert_eq!(cluster.image.setting::<String>(None, setting.inherits[0].0).as_deref(), setting.default);
    }
    let session = |ms: i32| [ConfigEdit::Set("consumer.session.timeout.ms".into(), ms.to_string())];
    let refusal = |cluster: &Cluster, group: &str, ms| {
        proposals::alter_group_configs(&cluster.image, group, &session(ms)).unwrap_err().to_string()
    };
    assert!(refusal(&cluster, "g", 44_999).contains("from 45000 to 60000 (group.consumer.min.session.timeout.ms"));
    assert!(refusal(&cluster, "g", 60_001).contains("not 60001"));
    assert!(refusal(&cluster, &"g".repeat(1025), 50_000).contains("1 to 1024 bytes"));
    let lower = [ConfigEdit::Set("group.consumer.min.session.timeout.ms".into(), "1".into())];
    cluster.run(|image| proposals::alter_broker_configs(image, None, &lower)).unwrap();
    assert!(refusal(&cluster, "g", 5000).contains("must be more than consumer.heartbeat.interval.ms"));

    let one = Configs::from([("consumer.session.timeout.ms".into(), "50000".into())]);
    cluster.image.group_configs = Arc::new((0..5000).map(|group| (group.to_string(), one.clone())).collect());
    assert!(refusal(&cluster, "g", 5001).contains("at most 5000 groups"));
    cluster.run(|image| proposals::alter_group_configs(image, "0", &[ConfigEdit::Clear])).unwrap();
    cluster.run(|image| proposals::alter_group_configs(image, "g", &session(5001))).unwrap();
}

#[test]
fn errors_name_the_setting_and_keep_the_users_text_on_one_line() {
    let error = |name, value| check_broker_setting(name, value).unwrap_err().to_string();
    assert_eq!(error("log.retention\nhours", "1"), r#"unknown setting "log.retention\nhours""#);
    assert_eq!(error("durability", "fast"), r#"durability must be one of Disk, Replicated, not "fast""#);
    assert!(error("log.cleaner.min.cleanable.ratio", "NaN").contains("must be a number from 0 to 1"));
}

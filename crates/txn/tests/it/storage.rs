//! The records, and that nothing is told before they are committed.

use taffrail_protocol::ErrorCode as E;
use taffrail_protocol::batch::BatchBuilder;
use taffrail_protocol::batch::Verdict::Commit;
use taffrail_txn::Protocol::V2;
use taffrail_txn::{LoadError, Loader};

use crate::harness::*;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn records_have_kafkas_layout() {
    let mut h = Harness::new();
    let producer = h.init(None).unwrap();
    h.add(producer, &[1]).unwrap();
    h.advance(1);
    h.end(producer, Commit, V2).unwrap();
    let shown = [0, 2].map(|number| {
        let records = h.log[number].records(0).unwrap();
        let record = records.iter().next().unwrap().unwrap();
        let headers: Vec<_> = record
            .headers
            .map(|one| format!("{}={}", str::from_utf8(one.key).unwrap(), hex(one.value.unwrap())))
            .collect();
        format!("{} {} {headers:?}", hex(record.key.unwrap()), hex(record.value.unwrap()))
    });
    // The value: version, producer id, epoch, timeout, state, partitions, time of the update and of the start, tags.
    let value = |fields: &str| fields.replace(' ', "");
    let empty = value("0001 0000000000000065 0000 0000ea60 00 00 0000018bcfe56800 ffffffffffffffff 00");
    let prepared = value(
        "0001 0000000000000065 0001 0000ea60 02 02 0274 02 00000001 00 0000018bcfe56801 0000018bcfe56800 01 02020002",
    );
    assert_eq!(shown, [format!("000000026964 {empty} []"), format!("000000026964 {prepared} [\"last.epoch=0000\"]")]);
}

#[test]
fn a_record_that_cannot_be_read_stops_the_load() {
    for (key, value) in [(&b"\0\x01\0\0"[..], None), (b"\0\0\0\x01x", Some(&b"\0\x02"[..]))] {
        let mut batch = BatchBuilder::default();
        batch.push(0, Some(key), value, &[]);
        assert!(matches!(Loader::default().replay(&batch.build()), Err(LoadError::Record { offset: 0 })));
    }
}

#[test]
fn no_answer_and_no_marker_leaves_before_its_record_is_committed_in_this_epoch() {
    let mut h = Harness::new();
    let producer = h.init(None).unwrap();
    h.add(producer, &[0]).unwrap();
    (h.commits_at_once, h.marks_at_once) = (false, false);
    let action = h.end_action(producer, Commit, V2);
    let lost = h.send(action.clone());
    assert!(h.responses.is_empty() && h.orders.is_empty());
    h.fail_over();
    assert_eq!((h.answer(lost), h.state()), (Err(E::NOT_COORDINATOR), "Ongoing".into()));

    let ticket = h.send(action);
    h.commit_one();
    assert!(h.answer(ticket).is_ok() && h.orders.len() == 1);
    h.fail_over();
    assert!(h.orders.is_empty());
    h.commit_one();
    assert_eq!((h.orders[0].marker.verdict, h.orders[0].marker.coordinator_epoch), (Commit, 2));
}

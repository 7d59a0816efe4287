use super::*;
use crate::failure::Exit;

const SIZE_BYTES: u64 = MIN_SIZE_BYTES;
const FIRST_SEGMENT: &str = "00000000000000000000.spool";

fn record(line: u64, value_bytes: usize) -> Record {
    Record { line, value: Some(vec![line as u8; value_bytes].into()), ..Record::default() }
}

fn waiting(dir: &Path) -> Result<Vec<u64>> {
    let mut lines = Vec::new();
    Spool::inspect(dir, |_, record| {
        lines.push(record.line);
        Ok(true)
    })?;
    Ok(lines)
}

/// Three frames of one record each. Returns the segment's bytes.
fn fill(dir: &Path) -> Vec<u8> {
    let spool = Spool::open(dir, "t", SIZE_BYTES).unwrap();
    (1..=3).for_each(|line| spool.append(&[record(line, 10)]).unwrap());
    fs::read(dir.join(FIRST_SEGMENT)).unwrap()
}

#[test]
fn a_torn_last_frame_is_cut_at_every_length() {
    let dir = tempfile::tempdir().unwrap();
    let whole = fill(dir.path());
    for (length, padding) in
        (whole.len() / 3 * 2..whole.len() - 2).step_by(3).flat_map(|n| [(n, 0), (n, whole.len() - n)])
    {
        fs::write(dir.path().join(FIRST_SEGMENT), [&whole[..length], &vec![0; padding]].concat()).unwrap();
        Spool::open(dir.path(), "t", SIZE_BYTES).unwrap().append(&[record(4, 1)]).unwrap();
        assert_eq!(waiting(dir.path()).unwrap(), [1, 2, 4], "{length} and {padding}");
    }
}

#[test]
fn damage_before_the_last_frame_is_reported_and_nothing_is_cut() {
    let dir = tempfile::tempdir().unwrap();
    let (whole, path) = (fill(dir.path()), dir.path().join(FIRST_SEGMENT));
    for byte in 0..whole.len() / 3 * 2 {
        let mut damaged = whole.clone();
        damaged[byte] ^= 1;
        fs::write(&path, &damaged).unwrap();
        let error = Spool::open(dir.path(), "t", SIZE_BYTES).and_then(|spool| spool.front(1000)).err().unwrap();
        assert_eq!(Exit::of(&error), Exit::Unwell, "byte {byte}: {error:#}");
        assert_eq!(fs::read(&path).unwrap(), damaged);
    }
}

#[test]
fn it_keeps_its_order_and_its_bound_through_reopening() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut spool = Spool::open(dir.path(), "t", SIZE_BYTES).unwrap();
    let (mut appended, mut sent) = (0, 0);
    for _ in 0..200 {
        let next = record(appended + 1, rng.usize(..20_000));
        let has_room = spool.queue.lock().segments.size_bytes() + next.size_bytes() as u64 + 30 <= SIZE_BYTES;
        match rng.u8(..8) {
            0 => {
                drop(spool);
                spool = Spool::open(dir.path(), "t", SIZE_BYTES).unwrap();
            }
            1..5 if has_room || appended == sent => appended = spool.append(&[next]).map(|()| appended + 1).unwrap(),
            _ => {
                let Some(chunk) = spool.front(10_000).unwrap() else { continue };
                assert!(
                    chunk.records.iter().map(|record| record.line).eq(sent + 1..=sent + chunk.records.len() as u64)
                );
                sent += chunk.records.len() as u64;
                spool.release(&chunk).unwrap();
            }
        }
        let files = fs::read_dir(dir.path())
            .unwrap()
            .flatten()
            .filter(|entry| entry.path().extension().is_some_and(|own| own == "spool"));
        assert!(files.map(|entry| entry.metadata().unwrap().len()).sum::<u64>() <= SIZE_BYTES);
        assert_eq!(spool.waiting_records(), appended - sent);
    }
    assert!(sent > 30);
}

/// Every release must read this, and send the same batch.
#[test]
fn a_spool_of_version_1_is_read_and_a_later_one_refused() {
    const STATE: &str = r#"{"version":1,"topic":"t","delivered":0,"sending":{"end":45,"delivery":{
        "session":{"topic_id":"00000000-0000-0000-0000-000000000001","first":{"producer_id":7,"epoch":0,"sequence":0},
        "next":{"2":{"producer_id":7,"epoch":0,"sequence":40}}},"partition_count":3,"spare_partition":0,"codec":0,
        "lanes":{"2":{"done":0,"batch_records":1}}}}}"#;
    const FRAME: &[u8] = b"TFSP\0\x01\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\x0f\xd9\x55\x69\x01\x6a\x36\xbe\xac\
        \x01\x09\x01\x04\x0a\x01\x01\x6b\x01\x01\x76\x01\x01\x68\0";
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(state::FILE), STATE).unwrap();
    fs::write(dir.path().join(FIRST_SEGMENT), FRAME).unwrap();
    let spool = Spool::open(dir.path(), "t", SIZE_BYTES).unwrap();
    let (records, delivery) = (spool.front(1).unwrap().unwrap().records, spool.sending().unwrap().delivery);
    let (key, value, headers) = (Some("k".into()), Some("v".into()), vec![("h".into(), None)]);
    assert_eq!(records, [Record { line: 9, partition: Some(2), timestamp_ms: 5, key, value, headers }]);
    let header = delivery.build(2, &delivery.next_batches(&records)[&2]).header;
    assert_eq!((header.producer_id(), header.base_sequence(), header.record_count()), (7, 40, 1));

    drop(spool);
    fs::write(dir.path().join(state::FILE), r#"{"version":2}"#).unwrap();
    assert!(format!("{:#}", waiting(dir.path()).unwrap_err()).contains("format version 2"));
}

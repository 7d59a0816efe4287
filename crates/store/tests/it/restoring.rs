//! Rule 4: the step that restores the head.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use taffrail_metadata::{BrokerId, BrokerState, Endpoint, FORMAT_LEVEL, Image, Record, Registration, Trust};
use taffrail_store::{
    Backup, Halt, LocalCopy, MemoryCopy, MemoryStore, Metadata, Options, Request, RestoreError, Restored, Store,
    SwapFault, Volume, VolumeReport, await_restore, broker_writer, create_head, find_loss, newest_copy, read_copy,
    read_image, restore_head,
};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::support::*;

const ALL: [BrokerId; 3] = [0, 1, 2];

/// Three registered brokers, which run only while a test holds their `Metadata`.
struct Cluster {
    store: Arc<MemoryStore>,
    copies: [Arc<MemoryCopy>; 3],
    seeds: Mutex<fastrand::Rng>,
    request: Arc<Mutex<Option<String>>>,
}

fn volume(broker: BrokerId) -> Volume {
    Volume { id: Uuid::from_u128(broker as u128), incarnations: vec![Uuid::max()] }
}

impl Cluster {
    async fn new(seed: u64) -> Self {
        Self::with_id(CLUSTER, seed).await
    }

    async fn with_id(id: Uuid, seed: u64) -> Self {
        let register = |broker| {
            let registration = Registration {
                incarnation: Uuid::max(),
                volume: volume(broker).id,
                claim: None,
                peer: Endpoint { host: String::new(), port: 0 },
                listeners: BTreeMap::new(),
                rack: None,
                max_format_level: FORMAT_LEVEL,
            };
            Record::Register { broker, registration: Box::new(registration), trust: Trust::Blank }
        };
        let assignment = vec![ALL.into_iter().collect(), [2].into_iter().collect()];
        let topic = Record::CreateTopic { id: Uuid::max(), name: "t".into(), configs: [].into(), assignment };
        let store = Arc::new(MemoryStore::new());
        create_head(&*store, "founder", id, ALL.map(register).into_iter().chain([topic]).collect()).await.unwrap();
        let seeds = Mutex::new(fastrand::Rng::with_seed(seed));
        let cluster = Self { store, copies: Default::default(), seeds, request: Arc::default() };
        cluster.write(&ALL, 1).await;
        cluster
    }

    fn seed(&self) -> u64 {
        self.seeds.lock().u64(..)
    }

    fn copy(&self, broker: BrokerId) -> Arc<MemoryCopy> {
        self.copies[broker as usize].clone()
    }

    async fn start(&self, broker: BrokerId) -> Result<Metadata, Halt> {
        let options = Options { seed: self.seed(), ..options(&broker_writer(broker), Some(self.copy(broker))) };
        Metadata::start(Arc::new(self.store.connect()), options).await
    }

    /// Each in turn starts, makes one swap of about `bytes`, and stops.
    async fn write(&self, brokers: &[BrokerId], bytes: usize) {
        for broker in brokers {
            commit(&self.start(*broker).await.unwrap(), noise(self.seed(), bytes)).await;
        }
    }

    async fn image(&self) -> Option<Image> {
        read_image(&*self.store).await.unwrap()
    }

    async fn reports(&self, brokers: &[BrokerId]) -> BTreeMap<BrokerId, VolumeReport> {
        let mut reports = BTreeMap::new();
        for &broker in brokers {
            reports.insert(broker, VolumeReport::new(volume(broker), &*self.copy(broker)).await.unwrap());
        }
        reports
    }

    async fn restore(&self, present: &[BrokerId], waived: &[BrokerId]) -> Result<Restored, RestoreError> {
        self.restore_with(&self.reports(present).await, waived).await
    }

    async fn restore_with(
        &self,
        reports: &BTreeMap<BrokerId, VolumeReport>,
        waived: &[BrokerId],
    ) -> Result<Restored, RestoreError> {
        let waived = waived.iter().copied().collect();
        let newest = self.copy(newest_copy(reports, &waived)?);
        restore_head(&*self.store, &*newest, reports, &waived, self.seed()).await
    }

    /// Returns the message, and checks that nothing was written.
    async fn refusal(&self, reports: &BTreeMap<BrokerId, VolumeReport>, waived: &[BrokerId]) -> String {
        let writes = self.store.metadata_writes();
        let message = self.restore_with(reports, waived).await.unwrap_err().to_string();
        assert_eq!(self.store.metadata_writes(), writes, "{message}");
        message
    }

    /// Starts a broker as on Kubernetes.
    fn wait(&self, broker: BrokerId) -> JoinHandle<Result<(), Halt>> {
        let (store, copy, seed) = (Arc::new(self.store.connect()), self.copy(broker), self.seed());
        let request = self.request.clone();
        let request = move || std::future::ready(Ok(request.lock().clone()));
        tokio::spawn(async move { await_restore(store, broker, volume(broker), &*copy, request, seed).await })
    }

    /// Rolls the store back, but for the Leases, to before swaps that only brokers 0 and 1 have seen.
    async fn roll_back(&self) {
        let backup = self.store.backup();
        self.write(&[0, 1], 1).await;
        self.store.restore(backup);
    }
}

#[tokio::test(start_paused = true)]
async fn every_volume_goes_on_from_a_restored_head() {
    for seed in 0..std::env::var("TAFFRAIL_SEEDS").map_or(40, |count| count.parse().unwrap()) {
        let (cluster, mut rng) = (Cluster::new(seed).await, fastrand::Rng::with_seed(seed));
        for _loss in 0..2 {
            let mut backups = vec![Backup::default()];
            for _ in 0..rng.usize(1..6) {
                backups.push(cluster.store.backup());
                cluster.write(&[rng.i32(0..3)], if rng.u8(..4) == 0 { 40_000 } else { 1 }).await;
            }
            let waived: Vec<BrokerId> = rng.choice(0..6).filter(|id| *id < 3).into_iter().collect();
            let present: Vec<BrokerId> = ALL.into_iter().filter(|id| !waived.contains(id)).collect();
            cluster.write(&[present[0]], 1).await;
            let newest = cluster.image().await.unwrap();
            // Only the waived volume sees these.
            cluster.write(&waived.repeat(rng.usize(..3)), 1).await;

            cluster.store.restore(rng.choice(backups).unwrap());
            let options = Options { seed: cluster.seed(), ..options("operator", None) };
            let operator = Metadata::start(Arc::new(cluster.store.connect()), options).await.ok();
            for operator in operator.iter().cycle().take(rng.usize(..12)) {
                commit(operator, noise(rng.u64(..), if rng.u8(..6) == 0 { 40_000 } else { 1 })).await;
            }
            assert!(cluster.start(present[0]).await.err().unwrap().is_loss(), "seed {seed}");

            // The step is cut short in every way, and repeated until it says that it is done.
            cluster.store.set_latency(millis(10));
            for _ in 0..rng.usize(..4) {
                let faults = [SwapFault::RequestLost, SwapFault::AnswerLost, SwapFault::Late(millis(rng.u64(..200)))];
                cluster.store.spoil_next_swap(rng.choice(faults).unwrap());
                drop(timeout(millis(rng.u64(..100)), cluster.restore(&present, &waived)).await);
            }
            until(async || matches!(cluster.restore(&present, &waived).await, Err(RestoreError::NothingLost(_)))).await;
            sleep(seconds(10)).await;

            let mut expected = newest.clone();
            expected.apply(&Record::Restore { waived });
            let image = cluster.image().await.unwrap();
            assert_eq!(image, Image { sequence: image.sequence, writers: image.writers.clone(), ..expected });
            assert!(image.brokers.values().all(|broker| broker.state == BrokerState::Fenced));
            if let Some(operator) = operator {
                assert_eq!(operator.propose(add(1)).await.unwrap().sequence, image.sequence + 1, "seed {seed}");
            }
            cluster.write(&ALL, 1).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_says_what_it_did_and_leaves_only_its_own_chunks() {
    let cluster = Cluster::new(1).await;
    cluster.write(&[2, 1], 40_000).await;
    let before = cluster.image().await.unwrap();
    let head = cluster.store.read_head().await.unwrap().unwrap();
    cluster.store.write_head(Some(&head.version), 0, head.value.slice(..30)).await.unwrap();
    assert!(!cluster.store.list_chunks().await.unwrap().is_empty());

    let (from_sequence, sequence) = (before.sequence, before.sequence + 1_000_000_000);
    let expected = Restored { cluster_id: CLUSTER, from_sequence, sequence, topics: 1, stranded: vec!["t-1".into()] };
    assert_eq!(cluster.restore(&[0, 1], &[2]).await, Ok(expected));
    let chunks = cluster.store.list_chunks().await.unwrap();
    assert_eq!(chunks.iter().map(|name| name.sequence).collect::<Vec<_>>(), [sequence]);
    assert_eq!(read_copy(&*cluster.copy(1)).await.unwrap(), Some(before));

    cluster.store.delete_chunk(chunks[0]).await.unwrap();
    assert!(cluster.restore(&ALL, &[]).await.unwrap().sequence > sequence);
    cluster.write(&ALL, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_restore_refuses_what_it_cannot_be_sure_of() {
    let (cluster, foreign) = (Cluster::new(1).await, Cluster::with_id(OTHER_CLUSTER, 2).await);
    let all = cluster.reports(&ALL).await;
    assert!(cluster.refusal(&all, &[]).await.contains("nothing to restore"));
    assert!(cluster.refusal(&all, &[2]).await.contains("nothing to restore"));
    cluster.store.restore(foreign.store.backup());
    assert!(cluster.refusal(&all, &[]).await.contains("the store holds cluster"));

    cluster.store.restore(Backup::default());
    let with_first = async |volume, copy: &dyn LocalCopy| {
        let mut reports = all.clone();
        reports.insert(0, VolumeReport::new(volume, copy).await.unwrap());
        reports
    };
    let (own, older) = (cluster.copy(0), Volume { incarnations: vec![Uuid::nil()], ..volume(0) });
    for (reports, waived, expected) in [
        (cluster.reports(&[1]).await, &[2][..], "broker: the volume of broker 0 is absent"),
        (with_first(volume(7), &*own).await, &[], "broker 0 is not the one that it registered"),
        (with_first(older, &*own).await, &[], "broker 0 is older than its last registration"),
        (with_first(volume(0), &MemoryCopy::default()).await, &[], "broker 0 has no copy"),
        (with_first(volume(0), &*foreign.copy(0)).await, &[], "different clusters"),
        (all.clone(), &[7], "broker 7 is waived, but"),
        (all.clone(), &ALL, "no volume that is not waived"),
    ] {
        let message = cluster.refusal(&reports, waived).await;
        assert!(message.contains(expected) && !message.contains('\n'), "{message}");
    }

    cluster.store.write_head(None, 1, b"TFHD\0\x02 from a later build"[..].into()).await.unwrap();
    assert!(cluster.refusal(&all, &[]).await.contains("format version 2"));
}

#[tokio::test(start_paused = true)]
async fn a_fork_takes_a_person_to_choose_and_its_losers_know_it() {
    for (swaps, bytes) in [(1, 1), (2, 1), (5, 1), (5, 40_000)] {
        for (losers, winners) in [(&[2][..], &[0, 1][..]), (&[0, 1], &[2])] {
            let cluster = Cluster::new(1).await;
            cluster.roll_back().await;
            cluster.write(&vec![2; swaps], bytes).await;
            let message = cluster.refusal(&cluster.reports(&ALL).await, &[]).await;
            assert!(message.contains("no copy is the newest"), "{message}");

            let kept = read_copy(&*cluster.copy(winners[winners.len() - 1])).await.unwrap().unwrap();
            cluster.restore(&ALL, losers).await.unwrap();
            assert_eq!(cluster.image().await.unwrap().broker_configs, kept.broker_configs);
            cluster.write(winners, 40_000).await;
            let is_forked = async |id| matches!(cluster.start(id).await, Err(Halt::Forked { .. }));
            assert!(is_forked(losers[0]).await);

            // A second restore, which nobody asks to waive them, does not forget it.
            cluster.store.restore(Backup::default());
            cluster.restore(&ALL, &[]).await.unwrap();
            assert!(is_forked(losers[0]).await);
            cluster.write(winners, 1).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_runs_through_a_restore_halts() {
    let cluster = Cluster::new(1).await;
    cluster.roll_back().await;
    let running = cluster.start(2).await.unwrap();
    let image = running.image();
    cluster.restore(&[0, 1], &[2]).await.unwrap();
    assert_eq!(soon(running.halted()).await, Halt::Restored);
    assert_eq!(running.image(), image);
    cluster.write(&[2], 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_restored_head_does_not_excuse_changes_made_after_it() {
    let cluster = Cluster::new(1).await;
    let real = cluster.store.backup();
    cluster.store.restore(Backup::default());
    cluster.restore(&ALL, &[]).await.unwrap();
    let needless = cluster.store.backup();
    cluster.store.restore(real);
    cluster.write(&[0], 1).await;
    cluster.store.restore(needless);
    assert!(matches!(cluster.start(0).await, Err(Halt::Behind { .. })));
    cluster.restore(&ALL, &[]).await.unwrap();
    cluster.write(&ALL, 1).await;
}

#[tokio::test(start_paused = true)]
async fn halted_brokers_wait_for_a_request_which_works_once() {
    let cluster = Cluster::new(1).await;
    assert_eq!(timeout(millis(1), cluster.wait(0)).await.unwrap().unwrap(), Ok(()));
    assert_eq!(find_loss(&*cluster.store).await, Ok(None));

    for _loss in 0..2 {
        cluster.roll_back().await;
        let writes = cluster.store.metadata_writes();
        let mut waiting = vec![cluster.wait(0), cluster.wait(1)];
        let after_a_minute = async || {
            sleep(seconds(60)).await;
            assert_eq!(cluster.store.metadata_writes(), writes);
            find_loss(&*cluster.store).await.unwrap().unwrap()
        };
        // The second time round, the first request is still there.
        let loss = after_a_minute().await;
        assert_eq!(loss.refusal, None);
        for (suffix, expected) in [(",waive=x", "waive=ID"), ("", "broker 2 is absent")] {
            *cluster.request.lock() = Some(format!("{}{suffix}", loss.token));
            assert!(after_a_minute().await.refusal.unwrap().contains(expected));
        }
        assert!(waiting.iter().all(|broker| !broker.is_finished()));

        // Its own copy is no reason to wait, but joining would fork.
        waiting.push(cluster.wait(2));
        for broker in waiting {
            assert_eq!(soon(broker).await.unwrap(), Ok(()));
        }
        assert_eq!(find_loss(&*cluster.store).await, Ok(None));
        cluster.write(&ALL, 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_that_is_not_renewed_stands_for_no_volume() {
    let cluster = Cluster::new(1).await;
    cluster.store.restore(Backup::default());
    let gone = cluster.wait(2);
    sleep(seconds(3)).await;
    gone.abort();
    let token = find_loss(&*cluster.store).await.unwrap().unwrap().token;
    *cluster.request.lock() = Some(token.clone());
    let waiting = [cluster.wait(0), cluster.wait(1)];
    sleep(seconds(60)).await;
    assert_eq!(cluster.image().await, None);
    assert!(find_loss(&*cluster.store).await.unwrap().unwrap().refusal.unwrap().contains("broker 2 is absent"));

    *cluster.request.lock() = Some(format!("{token},waive=2"));
    for broker in waiting {
        assert_eq!(soon(broker).await.unwrap(), Ok(()));
    }
    cluster.write(&ALL, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_never_carried_out_does_not_wait_for_the_next_loss() {
    let cluster = Cluster::new(1).await;
    let sound = cluster.store.backup();
    cluster.store.restore(Backup::default());
    let away = cluster.wait(2);
    sleep(seconds(3)).await;
    *cluster.request.lock() = Some(find_loss(&*cluster.store).await.unwrap().unwrap().token);
    away.abort();
    cluster.store.restore(sound);
    cluster.write(&[0, 1], 1).await;

    cluster.store.restore(Backup::default());
    let _waiting = ALL.map(|broker| cluster.wait(broker));
    sleep(seconds(60)).await;
    assert_eq!(cluster.image().await, None);
    assert_eq!(find_loss(&*cluster.store).await.unwrap().unwrap().halted, ALL);
}

#[test]
fn a_request_is_a_token_and_waivers() {
    let expected = Request { token: "7-abc".into(), waived: BTreeSet::from([0, 12]) };
    assert_eq!(" 7-abc, waive=12,waive=0\r\n".parse(), Ok(expected));
    for bad in ["7-abc,2", "7-abc,waive=", "7-abc,waive=-1", "7-abc,waive=1,2"] {
        assert!(bad.parse::<Request>().is_err(), "{bad}");
    }
}

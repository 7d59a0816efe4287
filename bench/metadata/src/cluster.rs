//! The steps that are measured. Each prints its line.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use rustix::time::{ClockId, clock_gettime};
use taffrail_metadata::proposals::{self, Layout};
use taffrail_metadata::{Health, Image, Record};
use taffrail_store::kubernetes::{CLUSTER_LABEL, broker_lease_name};
use taffrail_store::{Bundle, KubeStore, create_head};
use tempfile::TempDir;
use uuid::Uuid;

use crate::CLUSTER;
use crate::broker::Broker;

const TOPICS_PER_REQUEST: usize = 100;

pub struct Cluster {
    namespace: String,
    copies: TempDir,
    brokers: Vec<Broker>,
}

/// The brokers share this machine's cores, so a step takes longer than where each has its own. Its CPU says how much.
struct Watch {
    began: Instant,
    cpu: Duration,
}

fn cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

impl Watch {
    fn start() -> Self {
        Self { began: Instant::now(), cpu: cpu() }
    }

    fn read(&self, brokers: usize) -> String {
        let cpu_ms = (cpu() - self.cpu).as_secs_f64() * 1e3 / brokers as f64;
        format!("{:.2} s, {cpu_ms:.0} ms of CPU a broker", self.began.elapsed().as_secs_f64())
    }
}

impl Cluster {
    pub async fn found(namespace: String, count: i32) -> Result<Self> {
        let client = Client::try_default().await?;
        let leases = Api::<Lease>::namespaced(client.clone(), &namespace);
        for id in 0..count {
            let labels = Some([(CLUSTER_LABEL.to_owned(), CLUSTER.to_owned())].into());
            let metadata = ObjectMeta { name: Some(broker_lease_name(CLUSTER, id)), labels, ..Default::default() };
            leases.create(&Default::default(), &Lease { metadata, spec: None }).await?;
        }
        let declared = Record::Declare { brokers: Some(count as u32), settings: Default::default() };
        create_head(&KubeStore::new(client, &namespace, CLUSTER), "bench", Uuid::new_v4(), vec![declared]).await?;
        let (copies, watch) = (tempfile::tempdir()?, Watch::start());
        let brokers = try_join_all((0..count).map(|id| Broker::start(id, &namespace, copies.path()))).await?;
        let cluster = Self { namespace, copies, brokers };
        cluster.settle().await?;
        cluster.report(&format!("{count} brokers register at once"), &watch);
        Ok(cluster)
    }

    pub async fn create_topics(&self, topics: usize, partitions: i32) -> Result<()> {
        let watch = Watch::start();
        let create = |number| {
            let (id, name) = (Uuid::new_v4(), format!("topic-{number}"));
            let layout = Layout::Counts { partitions: Some(partitions), replication_factor: Some(3) };
            let proposal = move |image: &Image| proposals::create_topic(image, id, &name, &layout, &Default::default());
            self.brokers[0].metadata.propose(proposal)
        };
        for first in (0..topics).step_by(TOPICS_PER_REQUEST) {
            try_join_all((first..topics.min(first + TOPICS_PER_REQUEST)).map(create)).await?;
        }
        let image = self.settle().await?;
        self.report(&format!("{} partitions are created", image.partition_count()), &watch);
        self.report_size()
    }

    pub async fn idle(&self, period: Duration) {
        let watch = Watch::start();
        tokio::time::sleep(period).await;
        self.report("Idle", &watch);
    }

    /// Each writer proposes the smallest change there is, one at a time.
    pub async fn swap_for(&self, period: Duration, writers: usize) -> Result<()> {
        let (watch, conflicts) = (Watch::start(), self.conflicts());
        let write = async |broker: &Broker| {
            let mut waits = Vec::new();
            while watch.began.elapsed() < period {
                let began = Instant::now();
                broker.metadata.propose(|_| proposals::reserve_producer_ids()).await?;
                waits.push(began.elapsed());
            }
            anyhow::Ok(waits)
        };
        let mut waits = try_join_all(self.brokers[..writers].iter().map(write)).await?.concat();
        waits.sort_unstable();
        let rate = waits.len() as f64 / watch.began.elapsed().as_secs_f64();
        let (median, longest) = (waits[waits.len() / 2], waits[waits.len() - 1]);
        let conflicts = self.conflicts() - conflicts;
        let what = format!("{writers} writing: {rate:.0} swaps a second, p50 {median:.0?}, longest {longest:.0?}");
        self.report(&format!("{what}, {conflicts} conflicts"), &watch);
        self.settle().await.map(drop)
    }

    pub async fn lose_and_regain_a_broker(&mut self) -> Result<()> {
        let lost = self.brokers.pop().context("there is no broker")?.me;
        let (witness, watch) = (&self.brokers[0], Watch::start());
        let me = witness.me;
        witness.metadata.propose(move |image| proposals::fence_refused(image, me, lost)).await?;
        self.report("A fence lands", &watch);
        self.await_all(|image| !image.is_active(lost.id)).await?;
        self.report("  and every broker has it", &watch);
        ensure!(witness.metadata.image().health().offline == 0, "a partition has no leader after the fence");

        let watch = Watch::start();
        let returned = Broker::start(lost.id, &self.namespace, self.copies.path()).await?;
        let me = returned.me;
        self.brokers.push(returned);
        self.report("A broker reads the image and registers", &watch);
        self.await_all(|image| me.is_active(image)).await?;
        let conflicts = self.conflicts();
        try_join_all(self.brokers.iter().map(|leader| leader.readmit(me))).await?;
        self.settle().await?;
        self.report("  and is in every ISR", &watch);
        try_join_all(self.brokers.iter().map(|leader| leader.hand_back(me.id))).await?;
        self.settle().await?;
        self.report(&format!("  and leads again, after {} conflicts", self.conflicts() - conflicts), &watch);
        self.report_size()
    }

    pub fn check(&self) -> Result<()> {
        let image = self.brokers[0].metadata.image();
        ensure!(image.health() == Health::default(), "the cluster ends unwell: {:?}", image.health());
        ensure!(image.partitions().all(|(_, state)| state.leader == state.preferred_leader()), "a leader is misplaced");
        for broker in &self.brokers {
            ensure!(broker.metadata.image() == image, "broker {} has another image", broker.me.id);
            ensure!(broker.expiry.expired().is_empty(), "broker {} sees an expired Lease", broker.me.id);
        }
        println!("All {} brokers have the same image, at sequence {}", self.brokers.len(), image.sequence);
        Ok(())
    }

    /// Returns once every broker has the newest image.
    async fn settle(&self) -> Result<std::sync::Arc<Image>> {
        let images = self.brokers.iter().map(|broker| broker.metadata.image());
        let newest = images.max_by_key(|image| image.sequence).context("there is no broker")?;
        self.await_all(|image| image.sequence >= newest.sequence).await?;
        Ok(newest)
    }

    async fn await_all(&self, is_due: impl Fn(&Image) -> bool) -> Result<()> {
        try_join_all(self.brokers.iter().map(|broker| broker.await_image(&is_due))).await.map(drop)
    }

    fn conflicts(&self) -> u64 {
        self.brokers.iter().map(|broker| broker.metadata.counters().conflicts.load(Relaxed)).sum()
    }

    fn report(&self, what: &str, watch: &Watch) {
        println!("{what}: {}", watch.read(self.brokers.len()));
    }

    fn report_size(&self) -> Result<()> {
        let Bundle { head, chunks } = Bundle::decode(self.brokers[0].metadata.bundle())?;
        let snapshot_bytes: usize = chunks.values().map(|chunk| chunk.len()).sum();
        println!("The head has {} bytes, and its snapshot {snapshot_bytes} in {} chunks", head.len(), chunks.len());
        Ok(())
    }
}

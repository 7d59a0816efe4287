//! Broker processes on free loopback ports.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use taffrail_metadata::Image;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use taffrail_protocol::messages::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use taffrail_protocol::messages::metadata::MetadataResponsePartition;
use taffrail_store::{DirStore, read_image};
use tempfile::TempDir;

use super::{Client, DEADLINE, Topic, eventually, wait_until};

/// Leaders move only when a test moves them, and a busy machine fences nobody.
const STEADY: [&str; 3] =
    ["auto.leader.rebalance.enable=false", "broker.session.timeout.ms=60000", "replica.lag.time.max.ms=60000"];

struct Process {
    child: Child,
    address: String,
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Cluster {
    brokers: Vec<Option<Process>>,
    settings: Vec<String>,
    dir: TempDir,
}

impl Cluster {
    pub fn single() -> Self {
        Self::start(1, &[])
    }

    /// `{id}` in a setting stands for each broker's id.
    pub fn start(brokers: i32, settings: &[&str]) -> Self {
        let settings = STEADY.iter().chain(settings).map(|setting| setting.to_string()).collect();
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut cluster = Self { brokers: (0..brokers).map(|_| None).collect(), settings, dir };
        (0..brokers).for_each(|id| cluster.launch(id));
        cluster.wait_for_all(|client| client.metadata(&[]).brokers.len() == brokers as usize);
        cluster
    }

    /// Starts a broker, or starts it again on its old data.
    pub fn launch(&mut self, id: i32) {
        let prefix = std::env::var("BROKER_PREFIX").unwrap_or_default();
        let mut words = prefix.split_whitespace().chain([env!("CARGO_BIN_EXE_taffrail-broker")]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        command.args(["serve", "--listen", "127.0.0.1:0", "--id", &id.to_string()]);
        command.arg("--data").arg(self.data_dir(id)).arg("--store").arg(self.store_dir());
        command.args(self.settings.iter().map(|setting| format!("--set={}", setting.replace("{id}", &id.to_string()))));
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        command.stderr(File::options().create(true).append(true).open(self.log_path(id)).unwrap());
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut process = Process { child: command.spawn().unwrap(), address: String::new() };
        let (stdout, (sender, greeting)) = (process.child.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || sender.send(BufReader::new(stdout).lines().next()));
        let greeting = greeting.recv_timeout(DEADLINE).unwrap().expect("the broker ended before it listened").unwrap();
        process.address = greeting.rsplit(' ').next().unwrap().to_owned();
        self.brokers[id as usize] = Some(process);
    }

    pub fn kill(&mut self, id: i32) {
        self.brokers[id as usize] = None;
    }

    /// Ends a broker with SIGTERM.
    pub fn stop(&mut self, id: i32) {
        self.signal(id, Signal::TERM);
        let mut process = self.brokers[id as usize].take().unwrap();
        assert!(eventually("the broker has stopped", || process.child.try_wait().unwrap()).success());
    }

    /// Returns once every thread of the broker stands still.
    pub fn pause(&self, id: i32) {
        self.signal(id, Signal::STOP);
        let is_stopped = |task: PathBuf| fs::read_to_string(task.join("stat")).is_ok_and(|stat| stat.contains(") T "));
        wait_until("the broker is paused", || {
            let tasks = fs::read_dir(format!("/proc/{}/task", self.process(id).child.id())).unwrap();
            tasks.flatten().all(|task| is_stopped(task.path()))
        });
    }

    pub fn resume(&self, id: i32) {
        self.signal(id, Signal::CONT);
    }

    fn signal(&self, id: i32, signal: Signal) {
        kill_process(Pid::from_child(&self.process(id).child), signal).unwrap();
    }

    fn process(&self, id: i32) -> &Process {
        self.brokers[id as usize].as_ref().expect("the broker is not running")
    }

    pub fn address(&self, id: i32) -> &str {
        &self.process(id).address
    }

    pub fn client(&self, id: i32) -> Client {
        Client::connect(self.address(id))
    }

    pub fn data_dir(&self, id: i32) -> PathBuf {
        self.dir.path().join(format!("broker-{id}"))
    }

    pub fn store_dir(&self) -> PathBuf {
        self.dir.path().join("store")
    }

    pub fn stored_image(&self) -> Image {
        let store = DirStore::open(self.store_dir()).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(read_image(&store)).unwrap().unwrap()
    }

    fn log_path(&self, id: i32) -> PathBuf {
        self.dir.path().join(format!("broker-{id}.txt"))
    }

    /// The most memory that the broker has had resident.
    pub fn peak_mib(&self, id: i32) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process(id).child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
    }

    fn running(&self) -> impl Iterator<Item = i32> {
        (0..).zip(&self.brokers).filter_map(|(id, process)| process.as_ref().map(|_| id))
    }

    #[track_caller]
    pub fn wait_for_all(&self, mut holds: impl FnMut(&mut Client) -> bool) {
        for id in self.running() {
            let mut client = self.client(id);
            wait_until("every broker agrees", || holds(&mut client));
        }
    }

    /// Waits until every running broker says this of the topic's first partition.
    #[track_caller]
    pub fn wait_for_partition(&self, topic: &Topic, holds: impl Fn(&MetadataResponsePartition) -> bool) {
        self.wait_for_all(|client| client.metadata(&[&topic.name]).topics[0].partitions.first().is_some_and(&holds));
    }

    /// A topic of one partition on all brokers, led by broker 0.
    pub fn replicated_topic(&self, name: &str) -> Topic {
        let replicas: Vec<i32> = (0..self.brokers.len() as i32).collect();
        let topic = self.client(0).create_assigned(name, &replicas);
        self.wait_for_partition(&topic, |partition| partition.leader_id == 0 && partition.isr_nodes == replicas);
        topic
    }

    /// Makes `to` the preferred leader of a [`replicated_topic`](Self::replicated_topic), and elects it.
    pub fn move_leader(&self, topic: &Topic, to: i32) {
        let count = self.brokers.len() as i32;
        let mut client = self.client(to);
        assert_eq!(client.reassign(topic, Some((to..count).chain(0..to).collect())), ErrorCode::NONE);
        let asked = vec![TopicPartitions { topic: topic.name.clone(), partitions: vec![0] }];
        wait_until("the leader has moved", || {
            client.ask(&ElectLeadersRequest { topic_partitions: Some(asked.clone()), ..Default::default() });
            client.partition(topic).leader_id == to
        });
        self.wait_for_partition(topic, |partition| partition.leader_id == to);
    }
}

impl Client {
    /// Moves the first partition. `None` cancels.
    pub fn reassign(&mut self, topic: &Topic, replicas: Option<Vec<i32>>) -> ErrorCode {
        let partitions = vec![ReassignablePartition { partition_index: 0, replicas }];
        let topics = vec![ReassignableTopic { name: topic.name.clone(), partitions }];
        self.ask(&AlterPartitionReassignmentsRequest { topics, ..Default::default() }).responses[0].partitions[0]
            .error_code
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for id in 0..self.brokers.len() as i32 {
                let log = fs::read_to_string(self.log_path(id)).unwrap_or_default();
                let tail = &log[log.floor_char_boundary(log.len().saturating_sub(4_000))..];
                eprintln!("--- broker {id}\n{tail}");
            }
        }
    }
}

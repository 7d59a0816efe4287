//! Sessions between processes, as TCP gives them: in order, late at times, and cut at any point.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use taffrail_broker::replica::{Direction, Input, Message, Payload, SessionId};
use taffrail_metadata::proposals::{self, Actor};
use taffrail_metadata::{BrokerId, BrokerState};

use crate::world::{Event, Pid, World};

const SILENCE_LIMIT_MS: u64 = 6_000;
const RETRANSMIT_MS: u64 = 200;

/// What the network does to packets from one machine to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    Drop,
    /// As a network policy may: it looks like a process that has gone (rule 10).
    Reject,
}

pub enum NetEvent {
    Deliver(SessionId),
    Dial(Pid, BrokerId),
}

enum Packet {
    Replication(Vec<Message>),
    Heartbeat,
    Close,
}

/// One end of a connection. The other end's id differs in the lowest bit.
struct End {
    pid: Pid,
    broker: BrokerId,
    other: (Pid, Actor),
    heard_ms: u64,
    /// On their way to this end, with the time at which each arrives.
    incoming: VecDeque<(u64, Packet)>,
}

#[derive(Default)]
pub struct Network {
    pub blocks: BTreeMap<(BrokerId, BrokerId), Block>,
    ends: BTreeMap<SessionId, End>,
    /// Who has had a session to which process.
    established: BTreeSet<(Pid, BrokerId, i64)>,
}

fn is_outbound(session: SessionId) -> bool {
    session.is_multiple_of(2)
}

/// `sendfile` reads the file when the socket has room, which may be after the log has changed.
fn materialize(messages: &mut [Message]) -> std::io::Result<()> {
    for message in messages {
        if let Message::Append(append) = message
            && let Payload::File(slice) = &append.payload
        {
            append.payload = Payload::checked(slice.read()?);
        }
    }
    Ok(())
}

fn describe(message: &Message) -> String {
    match message {
        Message::Append(append) => {
            let (partition, epoch, bytes) = (append.partition, append.leader_epoch, append.payload.size_bytes());
            format!("Append {partition:?} @{epoch} from {}: {bytes} bytes, {:?}", append.from_offset, append.marks)
        }
        other => format!("{other:?}"),
    }
}

impl World {
    pub fn on_network(&mut self, event: NetEvent) {
        match event {
            NetEvent::Deliver(session) => self.deliver(session),
            NetEvent::Dial(pid, peer) => self.dial(pid, peer),
        }
    }

    pub fn send(&mut self, pid: Pid, session: SessionId, mut messages: Vec<Message>) {
        if self.network.ends.get(&session).is_some_and(|end| end.pid == pid) {
            if !self.one_in(8) && materialize(&mut messages).is_err() {
                return self.hang_up(session);
            }
            self.transmit(session ^ 1, Packet::Replication(messages));
        }
    }

    fn transmit(&mut self, to: SessionId, packet: Packet) {
        let longest_ms = if self.is_stormy() && self.one_in(200) { 1_500 } else { self.profile.network_ms };
        let at_ms = self.now_ms + self.rng.u64(1..=longest_ms);
        let Some(end) = self.network.ends.get_mut(&to) else { return };
        end.incoming.push_back((at_ms, packet));
        if end.incoming.len() == 1 {
            self.at(at_ms, Event::Net(NetEvent::Deliver(to)));
        }
    }

    pub fn is_paused(&self, pid: Pid) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.paused_until_ms > self.now_ms)
    }

    fn deliver(&mut self, session: SessionId) {
        let Some(end) = self.network.ends.get(&session) else { return };
        let (pid, sender) = (end.pid, end.other.0);
        match self.network.blocks.get(&(end.other.1.id, end.broker)) {
            Some(Block::Reject) => {
                self.hang_up(session ^ 1);
                return self.hang_up(session);
            }
            None if !self.is_paused(pid) => {}
            _ => return self.after(1..=RETRANSMIT_MS, Event::Net(NetEvent::Deliver(session))),
        }
        let Some(end) = self.network.ends.get_mut(&session) else { return };
        let Some((_, packet)) = end.incoming.pop_front() else { return };
        end.heard_ms = self.now_ms;
        if let Some(&(at_ms, _)) = end.incoming.front() {
            self.at(at_ms, Event::Net(NetEvent::Deliver(session)));
        }
        match packet {
            Packet::Replication(mut messages) => match materialize(&mut messages) {
                Ok(()) => {
                    messages.iter().for_each(|message| tracing::debug!(sender, pid, "{}", describe(message)));
                    self.feed(pid, Input::Received { session, messages });
                }
                Err(_) => self.hang_up(session),
            },
            Packet::Heartbeat => self.share_image(sender, pid),
            Packet::Close => self.hang_up(session),
        }
    }

    /// Rule 12.
    fn share_image(&mut self, from: Pid, to: Pid) {
        let Some(theirs) = self.running(from).map(|running| running.metadata.clone()) else { return };
        let Some(process) = self.processes.get_mut(&to) else { return };
        if let Some(ours) = process.running.as_ref().map(|running| running.metadata.clone())
            && ours.image().sequence < theirs.image().sequence
        {
            let bundle = theirs.bundle();
            process.tasks.spawn(async move { drop(ours.adopt(bundle).await) });
        }
    }

    pub fn hang_up(&mut self, session: SessionId) {
        let Some(end) = self.network.ends.remove(&session) else { return };
        if self.machine(end.broker).powered {
            self.transmit(session ^ 1, Packet::Close);
        }
        self.at(self.now_ms, Event::Step(end.pid, crate::process::Step::Input(Input::SessionDown { session })));
        if is_outbound(session) {
            self.after(2..=20, Event::Net(NetEvent::Dial(end.pid, end.other.1.id)));
        }
    }

    fn sessions_of(&self, pid: Pid) -> Vec<SessionId> {
        self.network.ends.iter().filter(|(_, end)| end.pid == pid).map(|(session, _)| *session).collect()
    }

    /// What the process had not got onto the wire yet is lost with it.
    pub fn drop_connections(&mut self, pid: Pid) {
        for session in self.sessions_of(pid) {
            if let Some(other) = self.network.ends.get_mut(&(session ^ 1)) {
                let kept = self.rng.usize(..=other.incoming.len());
                other.incoming.truncate(kept);
            }
            self.hang_up(session);
        }
    }

    pub fn reset_a_connection(&mut self) {
        let sessions: Vec<SessionId> = self.network.ends.keys().copied().collect();
        if let Some(session) = self.rng.choice(sessions) {
            self.hang_up(session);
        }
    }

    pub fn keep_sessions(&mut self, pid: Pid) {
        let Some(image) = self.running(pid).map(|running| running.metadata.image()) else { return };
        for session in self.sessions_of(pid) {
            let End { heard_ms, other: (_, peer), .. } = self.network.ends[&session];
            let superseded = image.brokers.get(&peer.id).is_some_and(|known| known.epoch > peer.epoch);
            if superseded || self.now_ms > heard_ms + SILENCE_LIMIT_MS {
                self.hang_up(session);
            } else if self.one_in(2) {
                self.transmit(session ^ 1, Packet::Heartbeat);
            }
        }
        self.brokers().for_each(|peer| self.dial(pid, peer));
    }

    fn dial(&mut self, pid: Pid, peer: BrokerId) {
        let Some((me, image)) = self.running(pid).map(|running| (running.me, running.metadata.image())) else { return };
        let Some(known) = image.brokers.get(&peer).filter(|known| known.state != BrokerState::Fenced) else { return };
        let connected =
            |(session, end): (&SessionId, &End)| is_outbound(*session) && (end.pid, end.other.1.id) == (pid, peer);
        if peer == me.id || self.is_paused(pid) || self.network.ends.iter().any(connected) {
            return;
        }
        let (target, target_pid) =
            (Actor { id: peer, epoch: known.epoch }, known.registration.peer.host.parse().unwrap_or(0));
        let blocks = [(me.id, peer), (peer, me.id)].map(|pair| self.network.blocks.get(&pair).copied());
        let gone = self.machine(peer).powered && !self.processes.contains_key(&target_pid);
        if blocks[0] == Some(Block::Reject) || (gone && blocks == [None, None]) {
            if self.network.established.contains(&(pid, peer, target.epoch))
                && known.false_fences == 0
                && let Some(process) = self.processes.get_mut(&pid)
            {
                process.propose(move |image| proposals::fence_refused(image, me, target));
            }
            return;
        }
        let welcome =
            |theirs: &taffrail_metadata::Image| theirs.brokers.get(&me.id).is_none_or(|us| us.epoch <= me.epoch);
        let accepts =
            self.running(target_pid).is_some_and(|other| other.me == target && welcome(&other.metadata.image()));
        if blocks != [None, None] || !accepts || self.is_paused(target_pid) {
            return;
        }
        self.network.established.insert((pid, peer, target.epoch));
        let outbound = self.new_id() * 2;
        let sides = [
            (outbound, (pid, me), (target_pid, target), Direction::Outbound),
            (outbound + 1, (target_pid, target), (pid, me), Direction::Inbound),
        ];
        for (session, (pid, own), other, direction) in sides {
            let end = End { pid, broker: own.id, other, heard_ms: self.now_ms, incoming: VecDeque::new() };
            self.network.ends.insert(session, end);
            self.feed(pid, Input::SessionUp { session, peer: other.1, direction });
        }
    }
}

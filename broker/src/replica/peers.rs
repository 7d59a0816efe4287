//! The engine's handling of sessions and of what arrives on them.

use taffrail_metadata::proposals::Actor;
use taffrail_metadata::{BrokerId, PartitionId};

use super::context::{Context, log_id};
use super::event::Located;
use super::link::{Feed, Lane, Link, WINDOW_BYTES};
use super::message::Offer;
use super::partition::{Local, Replica, Role};
use super::push::Remote;
use super::txn::Route;
use super::{Direction, Effect, Engine, Message, SessionId};

impl Engine {
    pub(super) fn session_up(&mut self, session: SessionId, peer: Actor, direction: Direction) {
        match direction {
            Direction::Outbound => {
                self.cx.links.insert(peer.id, Link::new(session, peer));
                self.set_throttles();
                self.touch_shared_with(peer.id);
            }
            Direction::Inbound => {
                // What is still on its way in the peer's earlier session must not arrive after this one's.
                let earlier = self.cx.feeds.iter().find(|(_, feed)| feed.peer == peer.id).map(|(earlier, _)| *earlier);
                if let Some(earlier) = earlier {
                    self.session_down(earlier);
                    self.cx.effects.push(Effect::HangUp(earlier));
                }
                self.cx.feeds.insert(session, Feed { peer: peer.id, uncredited_bytes: 0 });
            }
        }
    }

    pub(super) fn session_down(&mut self, session: SessionId) {
        self.early_offers.retain(|_, (from, _)| *from != session);
        if let Some(peer) = self.dialled(session) {
            self.cx.links.remove(&peer);
            self.touch_shared_with(peer);
        } else if let Some(feed) = self.cx.feeds.remove(&session) {
            self.touch_shared_with(feed.peer);
        }
        self.give_up_questions(session);
    }

    pub(super) fn touch_shared_with(&mut self, peer: BrokerId) {
        let shared = self.replicas.iter().filter(|(_, replica)| replica.local.state.replicas.contains(&peer));
        self.touched.extend(shared.map(|(id, _)| *id));
    }

    fn dialled(&self, session: SessionId) -> Option<BrokerId> {
        self.cx.links.values().find(|link| link.session == session).map(|link| link.peer.id)
    }

    pub(super) fn receive(&mut self, session: SessionId, message: Message) {
        match message {
            Message::Offer(offer) => self.consider(session, offer),
            Message::Append(append) => {
                let Some(feed) = self.cx.feeds.get_mut(&session) else { return };
                feed.uncredited_bytes += append.payload.size_bytes();
                if let Some(Replica { local, role: Role::Follower(follower) }) =
                    self.replicas.get_mut(&append.partition)
                    && local.state.leader_epoch == append.leader_epoch
                {
                    follower.append(local, session, &append, &mut self.cx);
                    self.touched.insert(append.partition);
                }
            }
            Message::Joined { partition, leader_epoch, progress } => {
                self.with_remote(session, partition, leader_epoch, |remote, _, _| remote.joined(session, progress));
            }
            Message::Ack { partition, leader_epoch, progress } => {
                self.with_remote(session, partition, leader_epoch, |remote, _, _| {
                    remote.acknowledge(session, progress)
                });
            }
            Message::Rejoin { partition, leader_epoch } => {
                let interrupt =
                    |remote: &mut Remote, _: &Local, cx: &mut Context| remote.interrupt(session, cx.now.monotonic_ms);
                self.with_remote(session, partition, leader_epoch, interrupt);
            }
            Message::BadChecksum { partition, from_offset } => {
                if self.replicas.contains_key(&partition) {
                    self.cx.volume.suspect(log_id(partition), from_offset);
                }
            }
            Message::Transaction(message) => self.receive_transaction(Route::Session(session), message),
            Message::Credit { bytes } => {
                if let Some(link) = self.cx.links.values_mut().find(|link| link.session == session) {
                    link.in_flight_bytes = link.in_flight_bytes.saturating_sub(bytes as usize);
                }
            }
        }
    }

    /// Runs `act` on the follower at the other end of `session`, if we still lead in that epoch (rule 15).
    fn with_remote(
        &mut self,
        session: SessionId,
        partition: PartitionId,
        leader_epoch: i32,
        act: impl FnOnce(&mut Remote, &Local, &mut Context),
    ) {
        if let Some(peer) = self.dialled(session)
            && let Some(Replica { local, role: Role::Leader(leader) }) = self.replicas.get_mut(&partition)
            && local.state.leader_epoch == leader_epoch
            && let Some(remote) = leader.follower(peer)
        {
            act(remote, local, &mut self.cx);
            self.touched.insert(partition);
        }
    }

    pub(super) fn consider(&mut self, session: SessionId, offer: Offer) {
        let Some(feed) = self.cx.feeds.get(&session) else { return };
        if let Some(Replica { local, role }) = self.replicas.get_mut(&offer.partition)
            && (local.state.leader, local.state.leader_epoch) == (Some(feed.peer), offer.leader_epoch)
        {
            match role {
                Role::Follower(follower) => follower.accept(local, session, &offer, &mut self.cx),
                _ => self
                    .cx
                    .outbox
                    .send(session, Message::Rejoin { partition: local.id, leader_epoch: offer.leader_epoch }),
            }
            self.touched.insert(offer.partition);
        } else if offer.image_sequence > self.cx.image.sequence {
            let kept = self.early_offers.get(&offer.partition);
            if kept.is_none_or(|(_, kept)| kept.leader_epoch <= offer.leader_epoch) {
                self.early_offers.insert(offer.partition, (session, offer));
            }
        }
    }

    pub(super) fn read_done(&mut self, done: Located) {
        let target = done.target;
        if let Some(link) = self.cx.links.get_mut(&target.follower).filter(|link| link.session == target.session) {
            link.reads -= 1;
        }
        self.with_remote(target.session, target.partition, target.leader_epoch, |remote, local, cx| {
            remote.read_done(local, done, cx);
        });
    }

    /// Fills each link's window from the partitions that wait for it.
    pub(super) fn push_queued(&mut self) {
        let cx = &mut self.cx;
        let mut peers: smallvec::SmallVec<[BrokerId; 8]> = cx.links.keys().copied().collect();
        // The links share one throttle, so they take turns at being first.
        let first = (cx.now.monotonic_ms / 50) as usize % peers.len().max(1);
        peers.rotate_left(first);
        for peer in peers {
            while let Some(link) = cx.links.get_mut(&peer) {
                let now_ms = cx.now.monotonic_ms;
                let allowed = link.throttle.available_bytes(now_ms).min(cx.move_throttle.available_bytes(now_ms));
                let Some((partition, lane)) = link.next_turn(allowed) else { break };
                if let Some(Replica { local, role: Role::Leader(leader) }) = self.replicas.get_mut(&partition)
                    && let Some(remote) = leader.follower(peer)
                {
                    remote.take_turn(local, if lane == Lane::Throttled { allowed } else { usize::MAX }, cx);
                }
            }
        }
    }

    /// Credit rides along with acknowledgements, and goes alone only before the leader could run out.
    pub(super) fn return_credit(&mut self) {
        let cx = &mut self.cx;
        for (session, feed) in &mut cx.feeds {
            let threshold = if cx.outbox.0.contains_key(session) { 1 } else { WINDOW_BYTES / 4 };
            if feed.uncredited_bytes >= threshold {
                cx.outbox.send(*session, Message::Credit { bytes: std::mem::take(&mut feed.uncredited_bytes) as u64 });
            }
        }
    }
}

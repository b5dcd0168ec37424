//! The task that the host is doing for a node, and the node's frames that wait for it to finish.
//! `requests` starts and finishes the tasks.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use pith_wire::{Code, Connect};

use super::Peer;
use super::batch::Framing;

/// What is kept of a CONNECT while its login is checked.
#[derive(Clone, Copy, Debug)]
pub(super) struct Connecting {
    /// Without the client id, user and password, for which `credentials` is a hash.
    pub connect: Connect<'static>,
    pub credentials: u64,
    pub frame_len: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Work {
    Login(Connecting),
    Subscribe,
    Unsubscribe,
    Fetch { after_clean_start: bool },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Task<P> {
    pub peer: P,
    pub seq: u16,
    pub framing: Framing,
    pub fingerprint: u64,
    pub work: Work,
}

#[derive(Debug)]
pub(super) struct Waiting<P> {
    pub task: Option<Task<P>>,
    pub held: VecDeque<(P, Box<[u8]>)>,
    pub held_bytes: usize,
    pub is_full: bool,
    /// A publish ahead of the held ones was answered 0x97.
    pub refusing: bool,
    /// The peers whose further frames must queue behind their earlier ones.
    pub peers: Vec<P>,
    /// The host wants the old session ended, perhaps only to make way for this login. The device is
    /// told only if the login fails.
    pub pending_disconnect: Option<Code>,
}

impl<P> Default for Waiting<P> {
    fn default() -> Self {
        Self {
            task: None,
            held: VecDeque::new(),
            held_bytes: 0,
            is_full: false,
            refusing: false,
            peers: Vec::new(),
            pending_disconnect: None,
        }
    }
}

impl<P: Peer> Waiting<P> {
    pub fn is_for(&self, peer: P) -> bool {
        self.peers.contains(&peer)
    }

    pub fn is_login(&self) -> bool {
        (self.task).is_some_and(|task| matches!(task.work, Work::Login(_)))
    }

    pub fn is_request(&self) -> bool {
        (self.task).is_some_and(|task| matches!(task.work, Work::Subscribe | Work::Unsubscribe))
    }

    pub fn is_fetch(&self) -> bool {
        (self.task).is_some_and(|task| matches!(task.work, Work::Fetch { .. }))
    }
}

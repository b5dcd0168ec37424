//! Answers that wait for the store. MQTT wants them in the order of the packets that they answer,
//! so even an answer that needs no write queues behind those that do.

use std::{
    collections::VecDeque,
    mem,
    pin::Pin,
    task::{self, Poll, ready},
};

use pith_plugin::Receipt;

use crate::codec::Ack;

pub enum Reply {
    Ack(Ack),
    /// The answer to a repeated QoS 2 publish, which does not depend on this batch's write.
    Repeat(Ack),
    Refusal(Ack, Box<str>),
    Pong,
}

#[derive(Default)]
pub struct Replies {
    /// The answers to the batch that is being read.
    open: Vec<Reply>,
    waiting: VecDeque<(Receipt, Vec<Reply>)>,
    count: usize,
}

impl Replies {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn push(&mut self, reply: Reply) {
        self.open.push(reply);
        self.count += 1;
    }

    /// Ends the batch: its answers go out once `receipt`, and all before it, are in.
    pub fn close(&mut self, receipt: Receipt) {
        if !(self.open.is_empty() && receipt.is_done()) {
            self.waiting.push_back((receipt, mem::take(&mut self.open)));
        }
    }

    /// The next batch's answers, and whether it was stored.
    pub fn poll_next(&mut self, cx: &mut task::Context<'_>) -> Poll<(Vec<Reply>, bool)> {
        let Some((receipt, replies)) = self.waiting.front_mut() else {
            return Poll::Pending;
        };
        let is_stored = ready!(Pin::new(receipt).poll(cx)).is_ok();
        let replies = mem::take(replies);
        self.count -= replies.len();
        self.waiting.pop_front();
        Poll::Ready((replies, is_stored))
    }
}

//! A device whose transmissions the test can take.

use std::cell::RefCell;
use std::rc::Rc;

use pith_device::{Device, Keys, Memory, Platform, Sealing, Settings};
pub use pith_tests::prelude::*;

use crate::messages::RoomClimate;

pub const CLIMATE: RoomClimate = RoomClimate {
    time: 1_423_072_260,
    temperature: 23.18,
    humidity: 27.27,
    light: 426.0,
    co2: 721.3,
    occupied: true,
};

/// Starts from a given sequence number.
pub struct Board(u16);

impl Platform for Board {
    fn random(&mut self) -> u32 {
        self.0.into()
    }

    fn store_counter(&mut self, _counter: u32) -> bool {
        true
    }
}

pub type Sender = Box<dyn FnMut(&[u8])>;
pub type Unit = Device<'static, Board, Sender>;

#[derive(Clone, Default)]
pub struct Sent(Rc<RefCell<Vec<Vec<u8>>>>);

impl Sent {
    pub fn take(&self) -> Vec<Vec<u8>> {
        self.0.take()
    }

    pub fn sender(&self) -> Sender {
        let log = self.clone();
        Box::new(move |bytes| log.0.borrow_mut().push(bytes.to_vec()))
    }

    pub fn hex(&self) -> String {
        hex::encode(self.take().concat())
    }
}

pub fn unit(settings: Settings<'static>, seq: u16) -> (Unit, Sent) {
    let memory = Box::leak(Box::new(Memory::<128, 1024, 32>::EMPTY));
    let sent = Sent::default();
    let device = Unit::new(settings, memory, Board(seq), sent.sender());
    (device.unwrap(), sent)
}

pub fn sealing(key: &str, node: u16, counter: u32) -> Option<Sealing<&'static mut [u8]>> {
    let key = hex::decode(key.trim()).unwrap().try_into().unwrap();
    Some(Sealing {
        keys: Keys::derive(&key, node),
        counter,
        scratch: vec![0; 528].leak(),
    })
}

//! The packet numbers of a bridge.
//!
//! The upper two bits are a lane, so that each lane can number by itself, and repeat under the
//! same number after a restart. The rest is split among new messages, subscriptions, and the
//! messages that were set aside.

const LANE_SHIFT: u32 = 14;
const COUNTER: u16 = (1 << LANE_SHIFT) - 1;
const FIRST_REQUEST: u16 = 0x2000;
const FIRST_RETRY: u16 = 0x3000;
const SPAN: u64 = 0x1000;

pub fn lane(id: u16) -> usize {
    (id >> LANE_SHIFT).into()
}

/// For a delivery that its lane has not sent before, and would number `proposed`.
pub fn new(lane: usize, proposed: u16) -> u16 {
    let counter = Some(proposed & COUNTER).filter(|it| (1..FIRST_REQUEST).contains(it));
    (lane as u16) << LANE_SHIFT | counter.unwrap_or(1)
}

/// For the SUBSCRIBE or UNSUBSCRIBE at this place in a connection's list.
pub fn request(place: usize) -> u16 {
    FIRST_REQUEST + (place as u64 % SPAN) as u16
}

/// For the message that is set aside under this number.
pub fn retry(lane: usize, number: u64) -> u16 {
    (lane as u16) << LANE_SHIFT | FIRST_RETRY | (number % SPAN) as u16
}

pub fn is_retry(id: u16) -> bool {
    id & COUNTER >= FIRST_RETRY
}

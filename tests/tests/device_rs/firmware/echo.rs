//! For each line of a message id and a payload's bytes, prints them decoded and encoded again.

use pith_messages::device::{Message, Misfit};

fn echo<'a, M: Message<'a>>(payload: &'a [u8]) -> Result<Vec<u8>, Misfit> {
    Ok(M::decode(payload)?.encode(&mut [0; 4096])?.to_vec())
}

fn main() {
    use pith_messages::*;

    assert_eq!(Self_::filter::<32>(7).unwrap(), "tanks/{name}/\"\\\u{202e}");
    let state = SelfState::decode(&[5, 6, 7, 3, 1, 0, 0, 0, 0]).unwrap();
    assert_eq!(
        (state.wide_steps, state.wide_steps_2, state.fine_steps),
        (5, 6, 7)
    );
    assert_eq!((state.coarse, state.bounded), (-5.0, -0.0000001));
    let awkward = Self_::decode(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 1]).unwrap();
    assert_eq!(
        (awkward.type_, awkward.roll_rate, awkward.roll_rate_2),
        (3, 9, 8)
    );
    assert_eq!(awkward.state, SelfState2::Unlisted2);

    for line in std::io::stdin().lines() {
        let line = line.unwrap();
        let mut numbers = line.split_whitespace();
        let id: u16 = numbers.next().unwrap().parse().unwrap();
        let payload: Vec<u8> = numbers.map(|byte| byte.parse().unwrap()).collect();
        let echoed = include!("by_id.rs");
        let publish = device::Publish {
            message: id,
            qos: device::QoS::AtLeastOnce,
            topic: "",
            payload: &payload,
        };
        let settings = device::Settings::new(7, device::Transport::Datagram);
        assert_eq!((settings.protocol.can_read)(publish), echoed.is_ok());
        println!("{:?}", echoed.ok());
    }
}

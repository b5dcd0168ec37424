//! Each link's size limit, and the configuration of further listeners.

use crate::support::*;

#[test]
fn nothing_larger_than_its_limit_is_sent_on_a_link() {
    let gateway = Gateway::start(
        "[compact]\nmax_frame_bytes = 64\n\
         [[compact.listener]]\nlisten = '127.0.0.1:0'\nmax_frame_bytes = 100",
    );
    let links = [
        (Transport::Udp, gateway.compact(), &[64, 20][..]),
        (Transport::Tcp, gateway.compact(), &[64, 20]),
        (
            Transport::Tcp,
            gateway.address("compact-tcp"),
            &[100, 65, 64, 20],
        ),
    ];
    let mut devices = Vec::new();
    for (node, (transport, address, sizes)) in (1..).zip(links) {
        let mut device = Device::connect(transport, address, node);
        device.subscribe("c", 1);
        devices.push((device, sizes));
    }
    let mut client = gateway.client("");
    for size in [101, 100, 65, 64, 20] {
        command(&mut client, size);
    }
    for (device, sizes) in &mut devices {
        for &size in *sizes {
            assert_eq!(device.message().to_bytes().len(), size);
        }
    }
    gateway.wait_for_drops("too_large", 7);
}

#[test]
fn no_datagram_is_larger_than_the_limit() {
    let gateway = Gateway::start("[compact]\nmax_frame_bytes = 32");
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let frames: Vec<_> = (0..10)
        .flat_map(|seq| note(7, seq, 1, b"").to_bytes())
        .collect();
    socket.send_to(&frames, gateway.compact()).unwrap();
    let sizes = [(); 4].map(|()| socket.recv(&mut [0; 200]).unwrap());
    assert_eq!(sizes, [30, 30, 30, 10]);
}

#[test]
fn a_listener_may_lengthen_the_duplicate_window() {
    let gateway = Gateway::start(
        "[compact]\nduplicate_window_s = 1\n\
         [[compact.listener]]\nlisten = '127.0.0.1:0'\nduplicate_window_s = 600",
    );
    let mut watcher = subscriber(&gateway, "t");
    let mut device = Device::open(Transport::Tcp, gateway.address("compact-tcp"), 7);
    device.ask(&note(7, 1, 1, b"once"), Control::PubAck);
    // The network's duplicate window passes, and the listener's does not.
    sleep(Duration::from_millis(1300));
    device.ask(&note(7, 1, 1, b"once"), Control::PubAck);
    device.ask(&note(7, 2, 1, b"next"), Control::PubAck);
    assert_eq!(
        [(); 2].map(|()| watcher.message().payload),
        [b"once", b"next"]
    );
}

#[test]
fn a_wrong_table_is_refused_with_the_way_to_mend_it() {
    for (config, advice) in [
        ("[compact]\nmax_frame_bytes = 5", "from 32 to 32767"),
        (
            "[[compact.serial]]\npath = 'p'\nmax_frame_bytes = 40000",
            "from 32 to 32767",
        ),
        ("[[compact.serial]]\npath = 'p'\nspeed = 9600", "`baud`"),
        (
            "[[compact.listener]]\nlisten = '127.0.0.1:0'\ntls = { cert = 'c.pem', key = 'k.pem' }",
            "c.pem",
        ),
    ] {
        let refusal = Gateway::builder().config(config).try_start().err();
        assert_says(&refusal.expect(config), advice);
    }
}

//! Who gets in, and as whom.

use crate::support::*;

#[test]
fn mqtt_needs_the_right_password_once_there_are_users() {
    let gateway = with_users("", &["ada"]).start();
    for version in Version::ALL {
        let code = |connect: Connect| connack_code(gateway.mqtt(), &connect);
        let nameless = || Connect::new(version, "c");
        let (wrong, missing) = match version {
            Version::V5 => (BAD_LOGIN, NOT_AUTHORIZED),
            _ => (4, 5),
        };
        assert_eq!(code(nameless().login("ada", &password("ada"))), 0);
        assert_eq!(code(nameless().login("ada", "a guess")), wrong);
        assert_eq!(code(nameless().login("bob", &password("ada"))), wrong);
        assert_eq!(code(nameless()), missing);
    }
    gateway.wait_for_rejects("auth", 9);
}

#[test]
fn devices_need_it_too_and_no_password_is_reported() {
    let gateway = with_users("", &["ada --admin"]).start();
    let mut admin = user(&gateway, "ada").subscribed("$SYS/pith/rejects", 0);
    for (node, transport) in (1..).zip(Transport::ALL) {
        let code = |login| device_login(&gateway, transport, node, login).1[0];
        assert_eq!(code(("ada", "a guess")), BAD_LOGIN);
        assert_eq!(code(("", "")), NOT_AUTHORIZED);
        let mut stranger = Device::open(transport, gateway.compact(), node);
        stranger.send(&Frame::publish(node, 9, THERMOSTAT, 1, "", HEAT));
        assert_dismissed(&mut stranger);
        device_of(&gateway, transport, node, "ada").publish(THERMOSTAT, 1, "", HEAT);
    }
    gateway.assert_metric("pith_messages_published_total", &[], 2);
    let reports: Vec<_> = (0..6).map(|_| admin.message().json()).collect();
    let told = format!("{reports:?} {:?}", gateway.log());
    assert!(!told.contains("a guess") && !told.contains(&hex::encode("a guess")));
}

#[track_caller]
fn assert_dismissed(device: &mut Device) {
    let frame = device.recv();
    assert!(frame.is(Control::Disconnect), "{frame:?}");
    assert_eq!(frame.body, [NOT_AUTHORIZED]);
}

#[test]
fn a_bound_device_cannot_speak_as_another_nor_another_as_it() {
    let users = ["sensor --node 7", "ada"];
    let gateway = with_users("auth.anonymous = true", &users).start();
    let mut watcher = user(&gateway, "ada").subscribed("rooms/#", 1);
    for transport in Transport::ALL {
        for (node, name) in [(8, "sensor"), (7, "ada"), (7, "")] {
            let (_, answer) = device_login(&gateway, transport, node, (name, &password(name)));
            assert_eq!(answer[0], NOT_AUTHORIZED, "{name:?} as node {node}");
        }
        let mut sensor = device_of(&gateway, transport, 7, "sensor");
        let code = sensor.try_publish(THERMOSTAT, 1, "rooms/8/thermostat", HEAT);
        assert_eq!(code, NOT_AUTHORIZED);
        let code = sensor.try_publish(OPAQUE, 1, "rooms/8/thermostat", HEAT_JSON.as_bytes());
        assert_eq!(code, NOT_AUTHORIZED);

        // The login holds at its own address alone.
        let mut stranger = Device::open(transport, gateway.compact(), 7);
        stranger.send(&Frame::publish(7, 500, THERMOSTAT, 1, "", HEAT));
        assert_dismissed(&mut stranger);
        sensor.publish(THERMOSTAT, 1, "", &[0, transport as u8]);
    }
    let code = user(&gateway, "sensor").try_publish(sure("rooms/8/thermostat", HEAT_JSON));
    assert_eq!(code, NOT_AUTHORIZED);
    assert_eq!(topics(&watcher.drain()), ["rooms/7/thermostat"; 2]);
}

#[test]
fn removing_a_user_ends_its_connections_its_sessions_and_its_will() {
    let mut gateway = with_users("", &["ada", "bob"]).start();
    let mut ada = user(&gateway, "ada").subscribed("#", 1);
    leave_session(&gateway, login("bob", "away"), "#", 1);
    let with_will = login("bob", "here").will(sure("last", "word"));
    let mut bob = gateway.connect(&with_will);
    let mut devices = [(1, Transport::Udp), (2, Transport::Tcp)]
        .map(|(node, transport)| device_of(&gateway, transport, node, "bob"));

    let remove = ["user", "remove", "bob", "--data", "data"];
    succeed(gateway.command().args(remove));
    assert_eq!(bob.expect_close(), Some(NOT_AUTHORIZED));
    devices.iter_mut().for_each(assert_dismissed);
    gateway.wait_for_metric("pith_sessions", &[], 1);
    assert_eq!(ada.drain(), []);
    assert_eq!(connack_code(gateway.mqtt(), &login("bob", "")), BAD_LOGIN);

    gateway.restart();
    add_user(gateway.dir(), "bob");
    let namesake = gateway.connect(&login("bob", "away").persistent());
    assert!(!namesake.connack().session_present);
}

fn secured(gateway: &Gateway, authority: &Authority, name: Option<&str>) -> Endpoint {
    let identity = name.map(|name| authority.issue(name));
    Endpoint::from(gateway.address("mqtts")).tls(authority.client_config(identity.as_ref()))
}

#[test]
fn a_certificate_logs_in_as_its_name_until_that_is_removed() {
    let authority = Authority::new("site");
    let rule = "[[auth.rule]]\nwho = '*'\nallow = ['publish']\ntopic = 'from/{user}'";
    let builder = with_users(&format!("{TLS_LISTENER}{rule}"), &["ada"]);
    authority.install(builder.dir());
    let gateway = builder.start();

    let endpoint = secured(&gateway, &authority, Some("pump"));
    let mut pump = Client::connect(endpoint.clone(), &login("ada", ""));
    pump.publish(sure("from/pump", ""));
    assert_eq!(pump.try_publish(sure("from/ada", "")), NOT_AUTHORIZED);

    let bare = secured(&gateway, &authority, None);
    assert_eq!(connack_code(bare.clone(), &anonymous("")), NOT_AUTHORIZED);
    assert_eq!(connack_code(bare, &login("ada", "")), 0);
    let other = Authority::new("site");
    let forged = authority.client_config(Some(&other.issue("pump")));
    let forged = Endpoint::from(gateway.address("mqtts")).tls(forged);
    assert_eq!(
        Client::open(forged, Version::V5).handshake(&anonymous("")),
        None
    );

    let remove = ["user", "remove", "pump", "--certificate", "--data", "data"];
    succeed(gateway.command().args(remove));
    assert_eq!(pump.expect_close(), Some(NOT_AUTHORIZED));
    assert_eq!(connack_code(endpoint, &anonymous("")), NOT_AUTHORIZED);
}

#[test]
fn a_session_is_not_for_another_user_to_take_or_to_clear() {
    let authority = Authority::new("site");
    let builder = with_users(
        &format!("auth.anonymous = true{TLS_LISTENER}"),
        &["ada", "bob"],
    );
    authority.install(builder.dir());
    let gateway = builder.start();
    let by_password = (gateway.mqtt().into(), login("ada", "a"));
    let by_certificate = (secured(&gateway, &authority, Some("pump")), anonymous("p"));
    for (endpoint, connect) in [by_password, by_certificate] {
        let (id, connect) = (connect.client_id.clone(), connect.persistent());
        let mut owner = Client::connect(endpoint.clone(), &connect);
        owner.subscribe("mail", 1);
        let try_to_take = || {
            for other in [
                login("bob", &id),
                login("bob", &id).resume(),
                anonymous(&id),
            ] {
                assert_eq!(connack_code(gateway.mqtt(), &other), NOT_AUTHORIZED, "{id}");
            }
        };
        try_to_take();
        owner.disconnect();
        gateway.client("").publish(sure("mail", "private"));
        try_to_take();
        assert_eq!(
            texts(&Client::connect(endpoint, &connect).drain()),
            ["private"]
        );
    }
}

#[test]
fn stalled_handshakes_hold_nobody_up_and_are_ended() {
    let authority = Authority::new("site");
    let config = |seconds| format!("[mqtt]\nconnect_timeout_s = {seconds}{TLS_LISTENER}");
    let builder = with_users(&config(3600), &["ada"]);
    authority.install(builder.dir());
    let mut gateway = builder.start();
    let stall = |gateway: &Gateway| {
        let starts = [
            ("mqtt", &[0x10, 50][..]),
            ("mqtts", &[0x16, 3, 1]),
            ("mqtt", &[]),
        ];
        starts.map(|(listener, start)| {
            let mut socket = TcpStream::connect(gateway.address(listener)).unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket.write_all(start).unwrap();
            socket
        })
    };
    let _stalled: Vec<_> = (0..50).map(|_| stall(&gateway)).collect();
    user(&gateway, "ada").ping();
    Client::connect(secured(&gateway, &authority, Some("pump")), &anonymous("")).ping();

    gateway.write("pith.toml", config(1));
    gateway.restart();
    for mut socket in stall(&gateway) {
        socket.read_to_end(&mut Vec::new()).expect("it is closed");
    }
}

#[test]
fn a_queue_of_wrong_passwords_holds_nobody_up() {
    const GUESSES: u64 = 500;
    let gateway = with_users("", &["ada", "bob"]).start();
    let guess = |number: u64| {
        let mut client = Client::open(gateway.mqtt(), Version::V5);
        client.send(&anonymous("").login("bob", &number.to_string()));
        client
    };
    let _guessers: Vec<_> = (0..GUESSES).map(guess).collect();
    let mut ada = user(&gateway, "ada");
    assert_eq!(ada.drain(), []);
    let refused = gateway.rejects("auth");
    assert!(refused < GUESSES, "the login waited for every guess");
}

#[test]
fn an_imported_mosquitto_site_keeps_its_passwords_and_its_acl() {
    let conf = "listener 1883 127.0.0.1\npassword_file passwd\nacl_file acl\nmemory_limit 9\n";
    let acl = "pattern readwrite home/%u/#\n\
               user ada\ntopic readwrite plant/#\ntopic deny plant/keys\n\
               user bob\ntopic read plant/#\n";
    let builder = Gateway::builder()
        .file("old/mosquitto.conf", conf)
        .file("old/acl", acl)
        .file("old/passwd", "");
    for (name, hash) in [("ada", "sha512"), ("bob", "sha512-pbkdf2")] {
        let mut add = Command::new("mosquitto_passwd");
        add.current_dir(builder.dir());
        succeed(add.args(["-H", hash, "-b", "old/passwd", name, &password(name)]));
    }
    fs::remove_file(builder.dir().join("pith.toml")).unwrap();
    let import = ["import", "mosquitto", "old/mosquitto.conf", "--out", "."];
    let report = transcript(pith().current_dir(builder.dir()).args(import));
    assert_mentions(&report, &["memory_limit"]);
    let gateway = builder.start();

    assert_eq!(connack_code(gateway.mqtt(), &anonymous("")), NOT_AUTHORIZED);
    let wrong = anonymous("").login("ada", &password("bob"));
    assert_eq!(connack_code(gateway.mqtt(), &wrong), BAD_LOGIN);
    let (mut ada, mut bob) = (user(&gateway, "ada"), user(&gateway, "bob"));
    bob.subscribe("#", 1);
    assert_eq!(ada.try_publish(sure("plant/keys", "")), NOT_AUTHORIZED);
    assert_eq!(ada.try_publish(sure("home/bob/x", "")), NOT_AUTHORIZED);
    assert_eq!(bob.try_publish(sure("plant/pump", "")), NOT_AUTHORIZED);
    ada.publish(sure("home/ada/x", ""));
    ada.publish(sure("plant/pump", ""));
    bob.publish(sure("home/bob/end", ""));
    assert_eq!(topics(&bob.messages_until("home/bob/end")), ["plant/pump"]);
}

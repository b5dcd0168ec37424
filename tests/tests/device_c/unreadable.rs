//! A device that was built before an enum grew refuses a command with the new value.

use pith_tests::prelude::*;

use crate::build::*;

#[test]
fn the_example_refuses_a_command_that_it_cannot_read() {
    let set = fs::read_to_string(schema_sets().join("building.toml")).unwrap();
    assert!(set.contains(", cool = 2"));
    let earlier = folder("earlier-set").join("building.toml");
    fs::write(&earlier, set.replace(", cool = 2", "")).unwrap();
    let library = generate("earlier", &[earlier]);
    succeed(
        compiler("gcc", &library)
            .arg(example("posix/room.c"))
            .args(files(&library.join("src"), "c"))
            .args(["-o", "room"]),
    );

    let gateway = Gateway::start("");
    let port = gateway.compact().port().to_string();
    let room = Process::spawn(Command::new(library.join("room")).args(["127.0.0.1", &port]));
    assert!(room.wait_for_line(0, |line| line == "subscribed").is_some());
    let mut operator = gateway.client("operator").subscribed("$outcome/#", 1);
    for (mode, outcome) in [("cool", "failed"), ("heat", "delivered")] {
        let command = format!(r#"{{"mode":"{mode}"}}"#);
        operator.publish(sure("$confirm/a/600/rooms/7/thermostat", command));
        assert_eq!(operator.message().text(), outcome);
    }
}

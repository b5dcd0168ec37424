//! The output folder under each way of building it, and the examples against the gateway.

use pith_tests::prelude::*;

use crate::build::*;
use crate::live::serial_port;

const ARDUINO: &str = "/usr/share/arduino/hardware/arduino/avr";

fn building(name: &str) -> PathBuf {
    generate(name, &[schema_sets().join("building.toml")])
}

fn heat(gateway: &Gateway, qos: u8) {
    let command = Publish::new("rooms/7/thermostat", r#"{"mode":"heat","target":21.5}"#);
    gateway.client("controller").publish(command.qos(qos));
}

#[test]
fn the_output_has_every_file_of_the_runtime() {
    let (library, runtime) = (
        building("whole"),
        repository().join("adapters/device-c/src"),
    );
    for path in [files(&runtime, "c"), files(&runtime, "h")].concat() {
        let copy = library.join("src").join(path.file_name().unwrap());
        assert!(
            fs::read(&copy).ok() == fs::read(path).ok(),
            "{copy:?} is absent or stale"
        );
    }
}

#[test]
fn all_of_it_compiles_as_c_plus_plus_and_links_with_it() {
    let as_cpp = ["-std=c++11", "-x", "c++"];
    succeed(
        compiler("g++", &LIBRARY)
            .args(as_cpp)
            .arg("-fsyntax-only")
            .args(files(&LIBRARY.join("src"), "c")),
    );
    succeed(
        compiler("g++", &LIBRARY)
            .words("-std=gnu++20 -fsanitize=address,undefined -o typed++")
            .args(files(&LIBRARY, "o"))
            .args(["-x", "c++"])
            .arg(here("c/typed.c")),
    );
    succeed(&mut Command::new(LIBRARY.join("typed++")));
}

/// An Uno has a 16-bit `int` and a 32-bit `double`, and Arduino.h defines many short macros.
#[test]
fn the_sketch_builds_for_an_arduino_uno_beside_awkward_names() {
    let library = generate("arduino", &[schema_sets(), here("awkward.toml")]);
    let uno = ["-mmcu=atmega328p", "-DF_CPU=16000000L", "-Os", "-c"];
    succeed(
        compiler("avr-gcc", &library)
            .args(uno)
            .arg("-std=gnu11")
            .args(files(&library.join("src"), "c")),
    );
    let core = Path::new(ARDUINO);
    succeed(
        compiler("avr-g++", &library)
            .args(uno)
            .args(["-std=gnu++11", "-I"])
            .arg(core.join("cores/arduino"))
            .arg("-I")
            .arg(core.join("variants/standard"))
            .words("-include Arduino.h -x c++")
            .arg(example("arduino/Room/Room.ino")),
    );
}

#[test]
fn the_posix_example_builds_with_cmake_and_talks_to_the_gateway() {
    let (library, project) = (building("cmake"), folder("cmake-project"));
    let lists = format!(
        "cmake_minimum_required(VERSION 3.13)\nproject(room C)\nadd_subdirectory({library:?} pith)\n\
         add_executable(room {:?})\ntarget_link_libraries(room pith::pith)\n",
        example("posix/room.c")
    );
    fs::write(project.join("CMakeLists.txt"), lists).unwrap();
    let flags = format!("-DCMAKE_C_FLAGS=-O2 {}", STRICT.join(" "));
    succeed(
        Command::new("cmake")
            .current_dir(&project)
            .args([".", &flags]),
    );
    succeed(
        Command::new("cmake")
            .current_dir(&project)
            .args(["--build", "."]),
    );

    let gateway = Gateway::start("");
    let mut watcher = gateway.client("watcher").subscribed("rooms/7/climate", 0);
    let port = gateway.compact().port().to_string();
    let room = Process::spawn(Command::new(project.join("room")).args(["127.0.0.1", &port]));
    assert_eq!(watcher.message().json()["temperature"], 21.5);
    assert!(room.wait_for_line(0, |line| line == "subscribed").is_some());
    heat(&gateway, 1);
    assert!(
        room.wait_for_line(0, |line| line == "heating to 21.5")
            .is_some()
    );
}

#[test]
fn cortex_m_firmware_in_qemu_talks_to_the_gateway_over_a_serial_port() {
    let (library, board) = (building("microbit"), example("microbit"));
    succeed(
        compiler("arm-none-eabi-gcc", &library)
            .words("-std=c99 -mcpu=cortex-m0 -mthumb -Os --specs=nano.specs")
            .words("-nostartfiles -o firmware -T")
            .arg(board.join("microbit.ld"))
            .args(files(&board, "c"))
            .args(files(&library.join("src"), "c")),
    );
    let notes = library.join("qemu.txt");
    let _qemu = Process::spawn(
        Command::new("qemu-system-arm")
            .words("-M microbit -display none -monitor none")
            .words("-serial pty -kernel firmware")
            .current_dir(&library)
            .stdin(Stdio::null())
            .stdout(File::create(&notes).unwrap()),
    );
    let port = || {
        let notes = fs::read_to_string(&notes).unwrap();
        notes
            .split(' ')
            .find(|word| word.starts_with("/dev/"))
            .map(String::from)
    };
    eventually("QEMU names its serial port", || port().is_some());

    let gateway = Gateway::start(&serial_port(&port().unwrap()));
    let mut watcher = gateway.client("watcher").subscribed("rooms/7/climate", 0);
    let mut next = || {
        let reading = watcher.message().json();
        let time: jiff::Timestamp = reading["time"].as_str().unwrap().parse().unwrap();
        (time.as_second(), reading["temperature"].as_f64().unwrap())
    };
    // Its SUBSCRIBE goes ahead of its readings.
    let (first, temperature) = next();
    assert_eq!(temperature, 18.0);
    heat(&gateway, 2);
    let obeyed = (first + 1..first + 100).any(|expected| {
        let (time, temperature) = next();
        assert_eq!(time, expected);
        temperature == 21.5
    });
    assert!(obeyed);
}

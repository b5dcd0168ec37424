//! What a new user meets: `pith init`, the man pages, the completions and the Debian package.

use std::os::unix::net::UnixDatagram;

use crate::support::*;

fn pith_in(dir: impl AsRef<Path>, line: &str) -> Command {
    let mut command = pith();
    command.current_dir(dir).words(line);
    command
}

/// Runs `command`, a `pith serve`, on free ports until it is ready.
fn serve(command: &mut Command) -> Background {
    let gateway = Background::start(command.words(ANY_PORTS).args(["--log-format", "json"]));
    gateway.wait_for_log(r#""ready""#);
    gateway
}

fn address(gateway: &Background, listener: &str) -> SocketAddr {
    let lines = gateway.process.lines();
    let mut log = lines
        .iter()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let line = log.find(|line| line["listener"] == listener).unwrap();
    line["address"].as_str().unwrap().parse().unwrap()
}

#[test]
fn a_new_project_runs_as_init_says() {
    let dir = TempDir::new().unwrap();
    let advice = succeed(&mut pith_in(&dir, "init new/site"));
    let site = dir.path().join("new/site");
    let gateway = serve(&mut pith_in(&site, "serve"));
    let mqtt = address(&gateway, "mqtt");
    let mut client = Client::connect(mqtt, &anonymous("reader"));
    client.subscribe("rooms/+/climate", 1);

    let (_, publish) = advice.split_once("pith pub").unwrap();
    let (publish, _) = publish.split_once("\n\n").unwrap();
    let publish = publish.replace("127.0.0.1:7883", &address(&gateway, "compact").to_string());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("\"$0\" pub{publish}")]);
    succeed(shell.arg(pith().get_program()).current_dir(&site));
    assert_eq!(client.message().json()["co2"], 1500);

    succeed(&mut pith_in(&site, "reload"));
    fs::write(site.join("schemas/more.toml"), "colour = 'red'").unwrap();
    let refused = pith_in(&site, "reload").output().unwrap();
    assert!(!refused.status.success());
    assert_mentions(&stderr(&refused), &["more.toml", "colour"]);

    // Or the rules would go with the file.
    fs::remove_file(site.join("pith.toml")).unwrap();
    let refused = pith_in(&site, "reload").output().unwrap();
    assert_mentions(&stderr(&refused), &["cannot read pith.toml"]);

    drop(gateway);
    let refused = pith_in(&site, "reload").output().unwrap();
    assert_refused(verdict(refused), "no gateway runs");
}

#[test]
fn init_writes_nothing_where_one_of_its_files_exists() {
    let names = ["pith.toml", "schemas/building.toml"];
    for [mine, other] in [names, [names[1], names[0]]] {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("schemas")).unwrap();
        fs::write(dir.path().join(mine), "mine").unwrap();
        let refused = pith_in(&dir, "init").output().unwrap();
        assert_eq!(refused.status.code(), Some(1));
        assert_mentions(&stderr(&refused), &[mine, "exists"]);
        assert_eq!(fs::read_to_string(dir.path().join(mine)).unwrap(), "mine");
        assert!(!dir.path().join(other).exists());
    }
}

#[test]
fn the_debian_package_holds_a_service_that_starts_and_its_manual() {
    let dir = TempDir::new().unwrap();
    let mut build = Command::new(repository().join("deploy/debian/build.sh"));
    build.arg(pith().get_program()).arg(dir.path());
    let package = succeed(build.env("DPKG_DEB_COMPRESSOR_TYPE", "none"));
    let root = dir.path().join("root");
    succeed(
        Command::new("dpkg-deb")
            .args(["--raw-extract", package.trim()])
            .arg(&root),
    );
    let read = |file: &str| fs::read_to_string(root.join(file)).unwrap();
    assert_mentions(&read("DEBIAN/control"), &["Package: pith\n", "libc6"]);
    assert_eq!(read("DEBIAN/conffiles"), "/etc/pith/pith.toml\n");

    // The unit's own commands, moved under `root`.
    let moved = |file: &str| {
        let paths = ["/usr/bin/pith", "/etc/pith", "/var/lib/pith"];
        let text = paths.iter().fold(read(file), |text, path| {
            text.replace(path, &format!("{}{path}", root.display()))
        });
        fs::write(root.join(file), &text).unwrap();
        text
    };
    moved("etc/pith/pith.toml");
    let unit = moved("lib/systemd/system/pith.service");
    let exec = |key: &str| {
        let line = unit.lines().find_map(|line| line.strip_prefix(key));
        let mut words = line.unwrap().split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env_clear();
        command
    };
    let systemd = UnixDatagram::bind(root.join("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut gateway = serve(exec("ExecStart=").env("NOTIFY_SOCKET", root.join("notify")));
    let mut notice = [0; 64];
    let length = systemd.recv(&mut notice).unwrap();
    assert_eq!(notice[..length].trim_ascii(), b"READY=1");
    succeed(&mut exec("ExecReload="));
    assert!(gateway.process.terminate().success());

    let analyze = |arguments: &[&str]| {
        let mut command = Command::new("systemd-analyze");
        succeed(
            command
                .args(arguments)
                .arg(root.join("lib/systemd/system/pith.service")),
        )
    };
    analyze(&["verify", "--man=no", "--recursive-errors=no"]);
    analyze(&["security", "--offline=yes", "--threshold=17"]);

    let page = root.join("usr/share/man/man1/pith-schema-generate.1.gz");
    assert_mentions(&succeed(Command::new("zcat").arg(page)), &[".TH", "lang"]);
    let complete = "source $0; COMP_WORDS=(pith serve --sch); COMP_CWORD=2; \
                    _pith pith --sch serve; echo ${COMPREPLY[@]}";
    let script = root.join("usr/share/bash-completion/completions/pith");
    let offered = succeed(Command::new("bash").args(["-c", complete]).arg(script));
    assert_eq!(offered, "--schemas\n");
}

#[test]
fn the_containers_configuration_is_closed_and_needs_a_user() {
    let dir = TempDir::new().unwrap();
    let in_container = |line: &str| {
        let mut command = pith_in(&dir, line);
        command.env(
            "PITH_CONFIG",
            repository().join("deploy/container/pith.toml"),
        );
        command.env("PITH_DATA", "data").env("PITH_SCHEMAS", ".");
        command
    };
    // The compact port alone is beyond loopback, and the refusal comes before it is bound.
    let exposed = "serve --mqtt 127.0.0.1:0 --http 127.0.0.1:0";
    let mut refused = Background::start(&mut in_container(exposed));
    assert!(!refused.process.wait().success());
    assert_mentions(&refused.process.lines().join("\n"), &["pith user add"]);
    succeed(&mut in_container("user add admin --admin --certificate"));
    let gateway = serve(&mut in_container("serve"));
    assert_eq!(
        http::get(address(&gateway, "http"), "/v1/schemas").status,
        401
    );
}

#[test]
fn the_container_takes_logins_only_with_the_variable_that_compose_sets() {
    let dir = TempDir::new().unwrap();
    let compose = fs::read_to_string(repository().join("deploy/compose.yaml")).unwrap();
    assert_mentions(
        &compose,
        &[
            r#"PITH_HTTP_BEHIND_PROXY: "true""#,
            r#""127.0.0.1:9883:9883""#,
        ],
    );
    succeed(&mut pith_in(
        &dir,
        "user add admin --certificate --data data",
    ));
    for (variable, status) in [(None, 403), (Some(("PITH_HTTP_BEHIND_PROXY", "true")), 401)] {
        let ports = "--mqtt 127.0.0.1:0 --compact 127.0.0.1:0 --http 0.0.0.0:0";
        let mut command = pith_in(&dir, &format!("serve --data data --schemas . {ports}"));
        let config = repository().join("deploy/container/pith.toml");
        let gateway = Background::start(command.env("PITH_CONFIG", config).envs(variable));
        gateway.wait_for_log(r#""ready""#);
        let address = ([127, 0, 0, 1], address(&gateway, "http").port()).into();
        assert_eq!(http::get(address, "/healthz").status, 200);
        assert_eq!(http::get(address, "/v1/schemas").status, status);
    }
}

/// `cargo install --git` asks for a package's name as soon as two have binaries.
#[test]
fn only_one_package_has_a_binary() {
    let mut binaries = Vec::new();
    for manifest in [
        "Cargo.toml",
        "tests/fuzz/Cargo.toml",
        "examples/plugin/Cargo.toml",
    ] {
        let mut metadata = Command::new(env!("CARGO"));
        metadata.words("metadata --no-deps --offline --format-version=1");
        metadata
            .arg("--manifest-path")
            .arg(repository().join(manifest));
        let metadata: Value = serde_json::from_str(&succeed(&mut metadata)).unwrap();
        let packages = metadata["packages"].as_array().unwrap().iter();
        let targets = packages.flat_map(|package| package["targets"].as_array().unwrap());
        let found = targets.filter(|target| target["kind"][0] == "bin");
        binaries.extend(found.map(|target| target["name"].clone()));
    }
    assert_eq!(binaries, ["pith"]);
}

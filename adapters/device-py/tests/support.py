"""The gateway as a process, and an MQTT client beside it."""

import json
import os
import queue
import select
import subprocess
import threading
import tty
from pathlib import Path

import pytest
from paho.mqtt import client as mqtt

import pith_device as pith

PACKAGE = Path(__file__).resolve().parents[1]
REPOSITORY = PACKAGE.parents[1]
SETS = REPOSITORY / "schemas/sets"
TRACKER = REPOSITORY / "schemas/examples/tracker.toml"
PATIENCE_S = 20
QUICK = pith.Timing(first_retry_s=0.05, max_retry_s=0.2)


def _binary() -> Path:
    """The binary that `PITH_BIN` names, or else a build of the present sources."""
    if named := os.environ.get("PITH_BIN"):
        return REPOSITORY / named
    subprocess.run(["cargo", "build", "--locked", "-q"], cwd=REPOSITORY, check=True)
    return REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/pith"


PITH = _binary()


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def generate(schemas, out):
    run(PITH, "schema", "generate", "--schemas", schemas, "--lang", "python", "--out", out)
    return out


def shared(name):
    path = REPOSITORY.parent / "shared" / name
    if not path.exists():
        assert os.environ.get("CI") != "true", f"{path} is absent"
        pytest.skip(f"{path} is absent")
    return path


def of_type(events, kind):
    return [event for event in events if isinstance(event, kind)]


def wait_for(client, events, kind, number=1):
    assert client.run(PATIENCE_S, lambda: len(of_type(events, kind)) >= number), events
    return of_type(events, kind)


class Cable:
    """Two pseudo-terminals, joined."""

    def __init__(self):
        (near, self._near), (far, self._far) = os.openpty(), os.openpty()
        tty.setraw(self._near)
        tty.setraw(self._far)
        self.gateway_end, self.device_end = os.ttyname(self._near), os.ttyname(self._far)
        threading.Thread(target=self._relay, args=({near: far, far: near},), daemon=True).start()

    def _relay(self, other):
        while True:
            for end in select.select(list(other), [], [])[0]:
                os.write(other[end], os.read(end, 4096))


class MemoryStore:
    def __init__(self, counter=None):
        self.counter, self.writes, self.is_full = counter, 0, False

    def load_counter(self):
        return self.counter

    def save_counter(self, counter):
        if self.is_full:
            raise OSError("no space left")
        self.counter, self.writes = counter, self.writes + 1


# A device with a key needs a rule for topics that no message has.
ALL_TOPICS = '\n[[auth.rule]]\nwho = "*"\nallow = ["publish", "subscribe"]\ntopic = "#"\n'


class Gateway:
    def __init__(self, folder, settings=""):
        self.folder = folder
        self.addresses = {"mqtt": "127.0.0.1:0", "compact": "127.0.0.1:0"}
        self.process = None
        (folder / "pith.toml").write_text(f"[auth]\nanonymous = true\n{settings}")

    def command(self, *arguments, **options):
        return run(PITH, *arguments, "--data", self.folder / "data", **options)

    def add_device(self, node, *options):
        return bytes.fromhex(self.command("device", "add", str(node), *options))

    def start(self, *schemas):
        """A second start listens where the first did."""
        command = [PITH, "serve", "--log-format=json", "--http=127.0.0.1:0"]
        command += [f"--{name}={self.addresses[name]}" for name in ("mqtt", "compact")]
        command += [f"--schemas={path}" for path in (SETS, *schemas)]
        command += ["--config=pith.toml", "--data=data"]
        self.process = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True)
        self._log = queue.Queue()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        lines = []
        while line := self._log.get(timeout=PATIENCE_S):
            lines.append(line)
            entry = json.loads(line) if line.startswith("{") else {"message": line}
            if entry["message"] == "listening":
                self.addresses[entry["listener"]] = entry["address"]
            if entry["message"] == "ready":
                return self
        raise AssertionError("".join(lines))

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self._log.put(line)
        self._log.put("")

    def url(self, scheme):
        return f"{scheme}://{self.addresses['compact']}"

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self._reader.join()


class Paho:
    def __init__(self, gateway, topic_filter, qos=2):
        self.messages = queue.Queue()
        subscribed = threading.Event()
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
        self.client.on_connect = lambda *_: self.client.subscribe(topic_filter, qos)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _client, _data, message: self.messages.put(message)
        self.client.connect("127.0.0.1", int(gateway.addresses["mqtt"].split(":")[1]))
        self.client.loop_start()
        assert subscribed.wait(PATIENCE_S)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def next(self):
        return self.messages.get(timeout=PATIENCE_S)

    def take(self, count, field):
        return [json.loads(self.next().payload)[field] for _ in range(count)]

    def publish(self, topic, fields, qos, **options):
        self.client.publish(topic, json.dumps(fields), qos, **options).wait_for_publish(PATIENCE_S)

"""The binary under test, and programs that run for the length of a `with` block."""

import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
SETS = REPOSITORY / "schemas/sets"
PATIENCE_S = 60
# Port 0 takes a free one, so nothing meets a gateway that is already running on this machine.
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith("PITH_")
}
FREE_PORTS = {f"PITH_{name}": "127.0.0.1:0" for name in ("MQTT", "COMPACT", "HTTP")}


def _binary() -> Path:
    """The binary that `PITH_BIN` names, or else a build of the present sources."""
    if named := os.environ.get("PITH_BIN"):
        return REPOSITORY / named
    subprocess.run(["cargo", "build", "--locked", "-q"], cwd=REPOSITORY, check=True)
    return REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/pith"


PITH = _binary()


def attempt(*command, env=ENVIRONMENT, **options):
    return subprocess.run(
        command,
        env=env,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
        **options,
    )


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def eventually(find, what):
    """The first true value that `find` gives. `what` is called for the message, if none comes."""
    deadline = time.monotonic() + PATIENCE_S
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting: {what()}"
        time.sleep(0.02)
    return found


class Program:
    def __init__(self, *command, env=ENVIRONMENT, **options):
        descriptor, name = tempfile.mkstemp()
        self._output = Path(name)
        self.process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
            start_new_session=True,
            **options,
        )
        os.close(descriptor)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        self._output.unlink()

    def stop(self, how=signal.SIGTERM):
        if self.process.poll() is None:
            os.killpg(self.process.pid, how)
        self.process.wait(PATIENCE_S)

    def output(self):
        return self._output.read_text(errors="replace")

    def wait_for(self, pattern, times=1):
        def find():
            has_ended = self.process.poll() is not None
            found = re.findall(pattern, self.output())
            assert len(found) >= times or not has_ended, (
                f"no {pattern!r} in:\n{self.output()}"
            )
            return found[times - 1 :]

        return eventually(find, lambda: f"{pattern!r} in:\n{self.output()}")[0]


class Gateway(Program):
    """A command that runs `pith serve`, on free ports."""

    def __init__(self, *command, env=ENVIRONMENT, **options):
        super().__init__(
            *command, env=env | FREE_PORTS | {"PITH_LOG_FORMAT": "json"}, **options
        )

    @classmethod
    def configured(cls, folder, config, schemas=SETS, flags: Sequence[str] = ()):
        (folder / "pith.toml").write_text(config)
        arguments = ["--config=pith.toml", f"--schemas={schemas}", *flags]
        return cls(PITH, "serve", *arguments, cwd=folder)

    def port(self, listener):
        self.wait_for('"ready"')
        line = self.wait_for(f'.*"listener":"{listener}".*')
        return int(re.search(r"127\.0\.0\.1:(\d+)", line)[1])

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(
            f"http://127.0.0.1:{self.port('http')}{path}", None, PATIENCE_S
        ) as answer:
            return answer.read().decode()

    def wait_for_subscriptions(self, count):
        eventually(
            lambda: f"\npith_subscriptions {count}\n" in self.get("/metrics"),
            self.output,
        )

    def reload(self):
        before = self.output().count('"reloaded"')
        self.process.send_signal(signal.SIGHUP)
        self.wait_for('"reloaded"', before + 1)

    def publish(self, node, message, reading, schemas=SETS):
        to = f"--to=udp://127.0.0.1:{self.port('compact')}"
        what = [f"--schemas={schemas}", f"--node={node}", f"--message={message}"]
        run(PITH, "pub", to, *what, "--qos=1", f"--json={reading}")

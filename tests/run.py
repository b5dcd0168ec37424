"""Runs every test for `make test`: cargo's test programs, and the Python suites.

`cargo test` runs one program after another, although most of ours wait on sockets and
timers. This script runs a few side by side. It takes no lock on the build folder, so CI
can lint meanwhile. Its arguments, if any, are the names of the suites to run.
"""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
JOBS = int(os.environ.get("TEST_JOBS", "2"))
THREADS = os.environ.get("TEST_THREADS", "4")
# The longest suites start first, so that none of them is left to run alone at the end.
LONGEST = ["trust", "device_c", "conformance-cluster", "relay", "console", "device-py"]
# A NATS cluster that is starved of CPU loses its leaders, so this suite runs by itself.
ALONE = "cluster"
# How libtest and pytest report a test that they did not run.
SKIP = re.compile(r"^test (\S+ \.\.\. ignored.*)|^SKIPPED (.*)", re.MULTILINE)


@dataclass
class Suite:
    name: str
    command: list[str]
    folder: Path = REPOSITORY
    variables: dict[str, str] = field(default_factory=dict)


@dataclass
class Result:
    name: str
    has_passed: bool
    skips: list[str]


def build() -> tuple[str, list[Suite]]:
    """The binary and cargo's test programs, from one build and so one set of features."""
    command = ["cargo", "build", "--workspace", "--locked"]
    command += ["--bins", "--tests", "--examples"]
    command += ["--message-format", "json-render-diagnostics"]
    done = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        sys.exit(done.returncode)
    binary, suites = "", []
    for message in map(json.loads, done.stdout.splitlines()):
        if not (program := message.get("executable")):
            continue
        name, folder = message["target"]["name"], Path(message["manifest_path"]).parent
        if message["profile"]["test"]:
            arguments = [program, "--test-threads", THREADS]
            suites.append(Suite(name, arguments, folder))
        elif name == "pith":
            binary = program
    return binary, suites


def other_suites(of_cargo: list[Suite]) -> list[Suite]:
    conformance = next(suite for suite in of_cargo if suite.name == "conformance")
    clustered = {"PITH_TESTS_CLUSTER": "1"}
    pytest = [sys.executable, "-m", "pytest", "-q", "-rs"]
    return [
        Suite("conformance-cluster", conformance.command, variables=clustered),
        Suite("device-py", [*pytest, "adapters/device-py"]),
        Suite("wakes", [*pytest, "tests/wakes"]),
        Suite("public", [*pytest, "tests/public"]),
    ]


def run(suite: Suite) -> Result:
    began = time.monotonic()
    done = subprocess.run(
        suite.command,
        cwd=suite.folder,
        env=os.environ | suite.variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    output = done.stdout.decode(errors="replace").strip()
    has_passed = done.returncode == 0
    # A test program without a harness prints nothing when it passes.
    summary = output.rpartition("\n")[2] or "ok"
    shown = summary if has_passed else f"FAILED\n{output}"
    print(f"{suite.name}, {time.monotonic() - began:.0f} s: {shown}", flush=True)
    skips = ["".join(groups) for groups in SKIP.findall(output)]
    return Result(suite.name, has_passed, skips)


def main(names: list[str]) -> int:
    binary, suites = build()
    os.environ.setdefault("PITH_BIN", binary)
    # The tests that call make must not inherit the arguments of the make that called us.
    for variable in ("MAKEFLAGS", "SUITES"):
        os.environ.pop(variable, None)
    suites += other_suites(suites)
    if unknown := set(names) - {suite.name for suite in suites}:
        sys.exit(f"There is no suite called {', '.join(unknown)}.")
    suites = [suite for suite in suites if not names or suite.name in names]
    order = {name: place for place, name in enumerate(LONGEST)}
    suites.sort(key=lambda suite: order.get(suite.name, len(order)))

    print(f"Running {len(suites)} suites.", flush=True)
    results = [run(suite) for suite in suites if suite.name == ALONE]
    with ThreadPoolExecutor(JOBS) as pool:
        results += pool.map(run, [suite for suite in suites if suite.name != ALONE])

    for result in results:
        for skip in result.skips:
            print(f"Skipped in {result.name}: {skip}")
    failed = [result.name for result in results if not result.has_passed]
    print(f"Failed: {', '.join(failed)}" if failed else "Every suite passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

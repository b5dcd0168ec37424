"""Builds the fuzz targets and runs them. What they learn and find stays in target/fuzz."""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import ROOT, TARGETS

HERE = Path(__file__).resolve().parent
OUT = ROOT / "target/fuzz"
SETS = [ROOT / "schemas/sets", ROOT / "tests/tests/device_c/awkward.toml"]
# What cargo-fuzz passes when it is told to use no sanitizer, which needs no nightly compiler.
COVERAGE = ["level=4", "inline-8bit-counters", "pc-table", "trace-compares"]


def output(*command):
    return subprocess.check_output(command, text=True).strip()


def generate(language):
    pith = os.environ.get("PITH_BIN", ROOT / "target/debug/pith")
    sets = [f"--schemas={path}" for path in SETS]
    output(
        pith, "schema", "generate", *sets, "--lang", language, "--out", OUT / language
    )
    return OUT / language / "src"


def build_c():
    generated, library = generate("c"), ROOT / "adapters/device-c/src"
    sources = [HERE / "device.c", generated / "pith_messages.c", *library.glob("*.c")]
    checks = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    program = OUT / "device"
    output(
        "clang",
        "-g",
        "-O1",
        *checks,
        f"-I{library}",
        f"-I{generated}",
        *sources,
        "-o",
        program,
    )
    return program


def build_rust():
    host = output("rustc", "--print", "host-tuple")
    runtime = f"-print-file-name=libclang_rt.fuzzer-{host.split('-')[0]}.a"
    flags = [f"-Cllvm-args=-sanitizer-coverage-{flag}" for flag in COVERAGE]
    settings = {
        "RUSTFLAGS": " ".join(["-Cpasses=sancov-module", *flags]),
        "CARGO_TARGET_DIR": OUT / "build",
        "CARGO_BUILD_BUILD_DIR": OUT / "build",
        "CUSTOM_LIBFUZZER_PATH": output("clang", runtime),
        "FUZZ_MESSAGES": generate("rust") / "messages.rs",
        "FUZZ_SETS": os.pathsep.join(map(str, SETS)),
    }
    # The parsers are fuzzed with the versions of their dependencies that the gateway has.
    shutil.copy(ROOT / "Cargo.lock", HERE)
    # With a target named, build scripts and macros are not instrumented.
    command = ["cargo", "build", "--example", "fuzz", "--target", host]
    subprocess.run(command, cwd=HERE, env=os.environ | settings, check=True)
    return OUT / "build" / host / "debug/examples/fuzz"


def run(target, program, seconds):
    """Prints the target's line of the report, and returns whether it found nothing."""
    folder = OUT / "runs" / target
    corpus, log = folder / "corpus", folder / "log"
    if not corpus.exists():
        corpus.mkdir(parents=True)
        for seed in TARGETS[target]():
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    limits = [
        f"-max_total_time={seconds}",
        "-max_len=4096",
        "-timeout=20",
        "-rss_limit_mb=2048",
    ]
    with log.open("w") as errors:
        command = [program, corpus, *limits, "-print_final_stats=1"]
        settings = os.environ | {"FUZZ_TARGET": target}
        child = subprocess.Popen(command, cwd=folder, env=settings, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
    text = log.read_text(errors="replace")
    runs = re.findall(r"number_of_executed_units: (\d+)", text) or ["0"]
    edges = re.findall(r"cov: (\d+)", text) or ["0"]
    print(
        f"{target:9}{int(runs[-1]):>13,} runs{int(edges[-1]):>8,} edges"
        f"{usage.ru_utime + usage.ru_stime:>6.0f} s of CPU  "
        + (f"FAILED: see {log}" if status else "nothing found"),
        flush=True,
    )
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "targets", nargs="*", help=f"of {', '.join(TARGETS)}; by default all"
    )
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--jobs", type=int, default=2, help="targets at a time")
    args = parser.parse_args()
    targets = args.targets or list(TARGETS)
    if unknown := set(targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    c = build_c() if "c" in targets else None
    rust = build_rust() if set(targets) - {"c"} else None
    with ThreadPoolExecutor(args.jobs) as pool:
        clean = list(
            pool.map(
                lambda it: run(it, c if it == "c" else rust, args.seconds), targets
            )
        )
    sys.exit(0 if all(clean) else 1)


if __name__ == "__main__":
    main()

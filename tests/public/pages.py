"""The project's Markdown, and a shell in which its commands reach a test's own gateway."""

import os
import re
import shlex
import sys
from pathlib import Path

from running import ENVIRONMENT, PITH, REPOSITORY

FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
PATH = os.pathsep.join(
    [str(PITH.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
)
SHELL = {"env": ENVIRONMENT | {"PATH": PATH, "PYTHONUNBUFFERED": "1"}}


def pages():
    patterns = [
        "*.md",
        "docs/*.md",
        "adapters/*.md",
        "adapters/*/*.md",
        "deploy/**/*.md",
    ]
    return sorted(path for pattern in patterns for path in REPOSITORY.glob(pattern))


def blocks(page, language):
    fenced = FENCE.findall((REPOSITORY / page).read_text())
    return [text for named, text in fenced if named == language]


def transcript(block):
    """Each command of a `console` block, with what it is shown to print."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def on_ports_of(gateway, text):
    """The pages use the default ports, which this machine's own gateway may hold."""
    mqtt, compact = gateway.port("mqtt"), gateway.port("compact")
    text = re.sub(
        r"\b[17]883\b", lambda it: str(mqtt if it[0] == "1883" else compact), text
    )
    text = re.sub(r"\b9883\b", str(gateway.port("http")), text)
    return re.sub(r"\bmosquitto_[ps]ub\b", rf"\g<0> -h 127.0.0.1 -p {mqtt}", text)


def bash(command):
    return "bash", "-ec", command


def words(command):
    return shlex.split(command, comments=True)

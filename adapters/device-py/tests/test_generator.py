"""What `pith schema generate --lang python` writes, and the package itself."""

import importlib.util
import json
import keyword
import shutil
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import pytest

import pith_device as pith
from pith_device.forms import read_plain
from support import PACKAGE, PITH, SETS, TRACKER, generate, run

TEXT = 'a """ b \\N \'\'\' \\" {x} \n import os # \r \0 \u2028 \u202e °C "'
NAMES = [
    *keyword.kwlist,
    *keyword.softkwlist,
    *("int", "int_", "float", "str", "bytes", "list", "bool", "self", "mro", "pith", "datetime"),
    *("decimal", "enum", "dataclasses", "SCHEMA", "__init__", "__x", "field__x", "l", "id"),
    *("class_", "class_2", "AwkwardMode"),
]
MESSAGE_NAMES = ["None", "none", "class", "_", "_1", "MESSAGES", "Exception", "awkward_mode", "o"]


def awkward_set():
    text = json.dumps(TEXT)
    fields = [f'{{ name = "{name}", type = "u8" }}' for name in NAMES]
    values = 'name = 0, mro = 1, "a b" = 2, a_b = 3, "1" = 4, "温" = 5, _x_ = 6, None = 7, i = 8'
    fields += [
        f'{{ name = "mode", type = "enum", values = {{ {values} }}, description = {text} }}',
        f'{{ name = "wide", type = "u64", scale = 0.001, unit = {text} }}',
        '{ name = "tens", type = "i8", scale = 10, max_count = 2 }',
        '{ name = "ratio", type = "f32", min = 0.1, max = 1e30 }',
        '{ name = "at", type = "time", resolution = "us", optional = true }',
    ]
    topic = json.dumps("a\"b\\/'/{node}")
    head = f'name = "awkward"\n[[message]]\nid = 1\nname = "awkward"\ntopic = {topic}\n'
    others = (
        f'[[message]]\nid = {ident}\nname = "{name}"\nfields = []\n'
        for ident, name in enumerate(MESSAGE_NAMES, 2)
    )
    return f"{head}description = {text}\nfields = [{', '.join(fields)}]\n{''.join(others)}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One runtime, and a module for each of three sets."""
    folder = tmp_path_factory.mktemp("generated")
    dialects = Path(importlib.util.find_spec("pymavlink").origin).parent / "dialects/v20"
    drone = run(PITH, "schema", "import", dialects / "ardupilotmega.xml")
    for name, text in (("awkward", awkward_set()), ("drone", drone)):
        (folder / f"{name}.toml").write_text(text)
        generate(folder / f"{name}.toml", folder)
        (folder / "pith_messages.py").rename(folder / f"{name}.py")
    return generate(SETS, folder)


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def sources(package):
    return {path.name: path.read_text() for path in package.iterdir() if path.is_file()}


def test_the_folder_holds_the_whole_runtime(folder):
    assert sources(folder / "pith_device") == sources(PACKAGE / "src/pith_device")


def test_awkward_names_work_and_text_stays_text(folder):
    module = load(folder / "awkward.py")
    awkward, *others = module.MESSAGES
    assert [message.SCHEMA.name for message in others] == MESSAGE_NAMES
    assert len({message.__name__ for message in others}) == len(others)
    assert all(pith.decode(message, pith.encode(message())) == message() for message in others)
    assert awkward.__doc__.startswith(TEXT)
    assert awkward.SCHEMA.topic_for(7) == "a\"b\\/'/7"

    fields = awkward.SCHEMA.fields
    attributes = dict(zip(NAMES, (field.name for field in fields), strict=False))
    assert [attributes[name] for name in ("id", "class_", "if")] == ["id", "class_", "if_"]
    mode = fields[len(NAMES)].kind.values
    assert len(mode) == 9
    values = {attribute: index for index, attribute in enumerate(attributes.values())}
    wide = Decimal("18446744073709551.615")
    message = awkward(**values, mode=mode.MRO, wide=wide, tens=[-1280, 15], ratio=0.1)

    shown = {name: index for index, name in enumerate(NAMES)}
    shown |= {"mode": "mro", "wide": "WIDE", "tens": [-1280, 15], "ratio": 0.1}
    text = json.dumps(shown).replace('"WIDE"', str(wide))
    arguments = ("--schemas", folder / "awkward.toml", "--node=7", "--message=awkward")
    payload = read_plain(bytes.fromhex(run(PITH, "encode", *arguments, "--json", text))).body
    assert pith.encode(message) == payload
    assert pith.decode(awkward, payload).wide == wide


def test_the_mavlink_set(folder):
    drone = load(folder / "drone.py")
    assert len(drone.MESSAGES) == (folder / "drone.toml").read_text().count("[[message]]") > 290
    for message_type in drone.MESSAGES:
        zeros = bytes(2000)
        assert zeros.startswith(pith.encode(pith.decode(message_type, zeros)))
    heartbeat = pith.decode(drone.Heartbeat, b"\2\3\x81\1\0\4\3")
    assert heartbeat.type is drone.HeartbeatType.MAV_TYPE_QUADROTOR
    assert heartbeat.base_mode & drone.HeartbeatBaseMode.MAV_MODE_FLAG_SAFETY_ARMED


def test_generated_code_and_the_example_pass_mypy_and_ruff(folder):
    shutil.copy(PACKAGE / "examples/room.py", folder)
    run(sys.executable, "-m", "mypy", "--strict", ".", cwd=folder)
    modules = ("awkward.py", "drone.py", "pith_messages.py")
    run(sys.executable, "-m", "ruff", "check", "--isolated", *modules, cwd=folder)
    run(sys.executable, "-m", "ruff", "format", "--isolated", "--check", *modules, cwd=folder)


def test_the_tracker_example_passes_mypy(tmp_path):
    shutil.copy(PACKAGE / "examples/tracker.py", generate(TRACKER, tmp_path))
    run(sys.executable, "-m", "mypy", "--strict", ".", cwd=tmp_path)


def test_the_wheel(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "source")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=tmp_path / "source")
    (wheel,) = (tmp_path / "source/dist").glob("*.whl")
    expected = {f"pith_device/{name}" for name in sources(PACKAGE / "src/pith_device")}
    assert "pith_device/py.typed" in expected
    assert expected <= set(zipfile.ZipFile(wheel).namelist())

    # The installed package alone must serve a generated module.
    venv, device = tmp_path / "venv", generate(SETS, tmp_path / "device")
    shutil.rmtree(device / "pith_device")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel)
    script = "import pith_device as p, pith_messages as m; print(p.encode(m.Meter(litres=1)).hex())"
    assert run(python, "-E", "-c", script, cwd=device) == "0001\n"

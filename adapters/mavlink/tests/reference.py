"""What pymavlink makes of MAVLink, one JSON value a line, for the tests to compare with.

reference.py definitions     the folder of its XML files
reference.py log FILE        each message of a tlog
reference.py random          each message of ardupilotmega, with seeded random values
reference.py pack SPECS      a packet for each item of a JSON list, as `pack` describes
"""

import json
import math
import os
import random
import struct
import sys
from typing import Any
from xml.etree import ElementTree

os.environ["MAVLINK20"] = "1"

from pymavlink import mavutil
from pymavlink.dialects.v20 import ardupilotmega as dialect

FORMATS = {
    "uint8_t": "B", "int8_t": "b", "uint16_t": "H", "int16_t": "h", "uint32_t": "I",
    "int32_t": "i", "uint64_t": "Q", "int64_t": "q", "float": "f", "double": "d",
}  # fmt: skip

LIMITS = {
    f"{sign}INT{bits}_MAX": (1 << (bits - (not sign))) - 1
    for sign in ("", "U")
    for bits in (8, 16, 32)
} | {"UINT16_MIN": 0}


def invalid_values(file: str) -> dict[tuple[str, str], str]:
    """The `invalid` attributes of a dialect, which pymavlink's classes do not keep."""
    root = ElementTree.parse(os.path.join(os.path.dirname(dialect.__file__), file))
    found = {
        (message.attrib["name"], field.attrib["name"]): field.attrib["invalid"]
        for message in root.iter("message")
        for field in message.findall("field[@invalid]")
    }
    for include in root.iter("include"):
        found |= invalid_values(str(include.text))
    return found


INVALID = invalid_values("ardupilotmega.xml")


def without_invalid(value: object, type_name: str, invalid: str) -> object:
    """Puts None in the place of the value that stands for no reading."""
    if isinstance(value, list):
        is_quaternion = type_name == "float" and invalid.strip("[]") == "0"
        if is_quaternion or ":" in invalid:
            return value
        return [without_invalid(each, type_name, invalid) for each in value]
    text = invalid.strip("[]")
    if text.lower().startswith("nan") or type_name == "char":
        return value
    if type_name in ("float", "double"):
        return None if value == number(text) else value
    span = 1 << 8 * struct.calcsize(FORMATS[type_name])
    stated = int(number(text))
    fits = -span // 2 <= stated < span
    return (
        None
        if fits and isinstance(value, int) and (value - stated) % span == 0
        else value
    )


def number(text: str) -> float:
    if text in LIMITS:
        return LIMITS[text]
    if hasattr(dialect, text):
        return int(getattr(dialect, text))
    return float(text) if "." in text else int(text, 0)


def plain(value, type_name, enum):
    """Floats go as their bits, and a listed enum value also by its name."""
    if isinstance(value, list):
        return [plain(each, type_name, enum) for each in value]
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return {"bits": struct.pack(">" + FORMATS[type_name], value).hex()}
    if (
        enum
        and type_name[0] == "u"
        and value in enum
        and not enum[value].name.endswith("_ENUM_END")
    ):
        return {"number": value, "name": enum[value].name}
    return value


def show(message):
    fields = {}
    for name, type_name in zip(message.fieldnames, message.fieldtypes):
        enum = dialect.enums.get(message.fieldenums_by_name.get(name))
        value = getattr(message, name)
        if invalid := INVALID.get((message.get_type(), name)):
            value = without_invalid(value, type_name, invalid)
        fields[name] = plain(value, type_name, enum)
    print(json.dumps({
        "packet": bytes(message.get_msgbuf()).hex(),
        "name": message.get_type(),
        "system": message.get_srcSystem(),
        "time": getattr(message, "_timestamp", None),
        "fields": fields,
    }))  # fmt: skip


def random_value(rng, type_name, count, zeros):
    if type_name == "char":
        return bytes(
            rng.randrange(32, 127)
            for _ in range(0 if zeros else rng.randint(0, count or 1))
        )
    code = f"<{count or 1}{FORMATS[type_name]}"
    size = struct.calcsize(code)
    values = struct.unpack(code, bytes(size) if zeros else rng.randbytes(size))
    return list(values) if count else values[0]


def random_messages():
    rng = random.Random(1)
    for kind in dialect.mavlink_map.values():
        counts = dict(zip(kind.ordered_fieldnames, kind.array_lengths))
        for form in ["plain", "signed", "truncated", "first version"]:
            if form == "first version" and kind.id > 255:
                continue
            sender = dialect.MAVLink(None, srcSystem=rng.choice([0, 1, 255]))
            sender.signing.secret_key = bytes(32)
            sender.signing.sign_outgoing = form == "signed"
            values = [
                random_value(
                    rng,
                    type_name,
                    counts[name],
                    form == "truncated" and rng.random() < 0.7,
                )
                for name, type_name in zip(kind.fieldnames, kind.fieldtypes)
            ]
            packet = kind(*values).pack(sender, force_mavlink1=form == "first version")
            show(dialect.MAVLink(None).decode(bytearray(packet)))


def pack(spec: dict[str, Any]) -> None:
    """Takes a message's `name`, its `fields` that are not zero, and its `component`.

    With a `key` in hexadecimal, the packet is signed at `timestamp`.
    """
    kind = getattr(dialect, f"MAVLink_{spec['name'].lower()}_message")
    sender = dialect.MAVLink(None, srcSystem=1, srcComponent=spec.get("component", 1))
    if "key" in spec:
        sender.signing.secret_key = bytes.fromhex(spec["key"])
        sender.signing.timestamp = spec["timestamp"]
        sender.signing.sign_outgoing = True
    counts = dict(zip(kind.ordered_fieldnames, kind.array_lengths))
    zeros = {name: [0] * count if count else 0 for name, count in counts.items()}
    print(json.dumps(kind(**zeros | spec.get("fields", {})).pack(sender).hex()))


def main(command, path=None):
    if command == "definitions":
        print(json.dumps(os.path.dirname(dialect.__file__)))
    elif command == "pack":
        for spec in json.loads(path):
            pack(spec)
    elif command == "random":
        random_messages()
    else:
        log = mavutil.mavlink_connection(path, dialect="ardupilotmega")
        while message := log.recv_msg():
            show(message)


if __name__ == "__main__":
    main(*sys.argv[1:])

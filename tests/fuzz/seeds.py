"""Each target's first inputs, from the project's vectors, sets, tests and manual."""

import itertools
import json
import re
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The separator of an input's parts.
AND = b"\xff"
CONNACK = 11
CLIMATE = (
    b'{"time":"2015-02-04T17:51:00Z","temperature":23.18,"humidity":27.27,'
    b'"light":426,"co2":721.3,"occupied":true}'
)


def vectors(*keys):
    """The bytes under these keys, wherever they stand in the vectors."""
    files = [ROOT / "adapters/vectors.json", ROOT / "adapters/wire-vectors.json"]
    text = "".join(file.read_text() for file in files)
    pattern = rf'"(?:{"|".join(keys)})": *"((?:[0-9a-f]{{2}})+)"'
    return [bytes.fromhex(digits) for digits in re.findall(pattern, text)]


def literals(*patterns):
    """The strings in Rust tests, and the code in the manual."""
    for file in (file for pattern in patterns for file in ROOT.glob(pattern)):
        text = file.read_text()
        if file.suffix == ".md":
            for block, span in re.findall(r"```\w*\n(.*?)```|`(.*?)`", text, re.DOTALL):
                yield (block or span).encode()
            continue
        pattern = r"""r#"(.*?)"#|'"'|"((?:[^"\\]|\\.)*)\""""
        for raw, plain in re.findall(pattern, text, re.DOTALL):
            try:
                yield (raw or json.loads(f'"{plain}"', strict=False)).encode()
            except ValueError:
                yield plain.encode()


def step(action, number=0, data=b""):
    return bytes([action, number, len(data[:255])]) + data[:255]


def plain(seq, kind, body):
    """A frame of node 7, whose length and CRC the target fills in."""
    return bytes([0, 0, 0, seq, 0, 7, 0, kind]) + body + bytes(2)


def frames():
    return vectors("frame", "plain", "prefixed", "hex", "answer", "short")


def batches():
    return [b"\x04\x00" + batch for batch in vectors("batch")]


def payloads():
    bodies = vectors("body") + [frame[9:-2] for frame in vectors("hex")] + [CLIMATE]
    bodies += literals("schemas/compiler/tests/schemas/values.rs")
    bodies += [
        text for text in literals("gateway/filter/tests/*/*.rs") if text[:1] == b"{"
    ]
    return [bytes([pick]) + body for pick in range(9) for body in bodies]


def schemas():
    files = [
        *ROOT.glob("schemas/sets/*.toml"),
        *ROOT.glob("tests/tests/*/awkward.toml"),
    ]
    around = b"name = 't'\n[[message]]\nid = 1\nname = 'm'\nfields = [\n%b\n]\n"
    texts = literals("schemas/compiler/tests/*/*.rs", "docs/schemas.md")
    sets = [
        around % text if text[:1] == b"{" else text for text in texts if b"=" in text
    ]
    sets += [file.read_bytes() for file in files]
    return [
        text + AND + payload for text in sets for payload in [b"\x01\x02", b'{"a":1}']
    ]


def mavlink():
    texts = [
        text
        for text in literals("schemas/compiler/tests/*/import.rs")
        if b"</mav" in text
    ]
    packets = [
        bytes([0xFD, 9, 0, 0, 1, 1, 1, message, 0, 0, *range(11)])
        + bytes([0xFE, 60, 1, 1, 1, message, *range(62)])
        for message in range(10)
    ]
    least = (
        b'<mavlink><messages><message id="1" name="M"><field type="float" name="a"/>'
    )
    texts += [least + b"</message></messages></mavlink>", b""]
    return [
        AND.join([a, b, packet]) for a in texts for b in texts for packet in packets
    ]


def tables():
    texts = list(literals("gateway/tools/src/**/tests.rs"))
    return [
        bytes([pick]) + text for pick in range(6) for text in texts if b"\n" in text
    ]


def filters():
    texts = list(literals("gateway/filter/tests/*/*.rs", "docs/filters.md"))
    messages = [
        (b"rooms/7/climate", CLIMATE),
        (b"a/b", b'{"a":1,"b":"x","c":{"d":[1,2.5,null]}}'),
    ]
    return [
        AND.join([*selector, *message])
        for text in texts
        for selector in [(text, b""), (b"#", text)]
        for message in messages
    ]


def mqtt():
    user = b"\x26\0\x05where\0\x01x"
    will = b"\x05\x18\0\0\0\x01\0\x01t\0\x01p"
    packets = [
        (
            0x10,
            b"\0\x04MQTT\x05\xc6\0\x3c\x03\x21\0\x05\0\x01c" + will + b"\0\x01u\0\0",
        ),
        (0x10, b"\0\x06MQIsdp\x03\x02\0\x3c\0\x01c"),
        (0x32, b"\0\x01t\0\x09\x10\x02\0\0\0\x3c" + user + b"hi"),
        (0x82, b"\0\x01\x0d\x0b\x05" + user + b"\0\x01#\x01"),
        (0xA2, b"\0\x01\0\0\x01#"),
        (0x40, b"\0\x03\x10\x04\x1f\0\x01x"),
        (0xE0, b"\x04\x05\x11\0\0\0\x01"),
    ]
    return [bytes([first, len(body)]) + body for first, body in packets]


def tiers():
    def chunk(data):
        return (
            bytes(
                [len(data)]
                if len(data) < 128
                else [len(data) & 127 | 128, len(data) >> 7]
            )
            + data
        )

    way, word = b"\x01\0\x01g", bytes(4)
    kind = b"name='s'\n[[message]]\nid=1\nname='m'\nfields=[{name='a',type='u8'}]"
    heads = b"\x02\x39\0\x01t\0" + chunk(kind) + b"\x02\x02\x02\x08\x01\x41\x02"
    batch = chunk(
        b"\x10" + way + word + b"\0" + word + heads + chunk(b"\x02\x01\0\x05\x02")
    )
    repeat = chunk(b"\x10\x01\x01" + word + b"\x01\x01\x80\x01")
    offer = chunk(b"\x02" + way + word + b"\x01\x01\x01#")
    return [
        batch + repeat,
        offer * 2,
        chunk(b"\x03\0\x01g"),
        chunk(b"PITH\x01\0\x01g\x01p\x05\0"),
    ]


def links():
    carry = step(4, 7)
    sends = [
        step(options << 4 | 6 | way, 60) for options in [1, 2, 10, 14] for way in [0, 1]
    ]
    forged = [step(2 | way, 20, frame) for frame in vectors("plain") for way in [0, 1]]
    talks = [send + step(4) + step(8) + step(14, 10) + carry * 2 for send in sends]
    talks += [sends[2] + sends[3] + step(4) + frame + carry for frame in forged]
    return [
        bytes([flags, 10]) + carry + talk for flags in [0, 1, 2, 13] for talk in talks
    ]


def sealed(count, frame):
    """A plain frame from the gateway as a sealed one, for a cipher that takes any tag."""
    seq, kind, body = frame[2:4], frame[7], frame[8:-2]
    head = bytes([0xC0 | (kind & 3) << 4, kind & 3 != 3, kind >> 2, 7])
    if kind == CONNACK:
        return head + seq[1:] + body + b"\x80salt" + bytes(8)
    return head + bytes([count]) + seq + body + bytes(8)


def c():
    """Each talk has the device's own steps, and as lists the plain frames that it is sent."""
    body = bytes(range(16))
    head = plain(50, 1, b"\x07$long/a\x10\x08" + zlib.crc32(body).to_bytes(4, "big"))
    pieces = [plain(50, 71, bytes([1, at]) + body[8 * at :][:8]) for at in range(2)]
    talks = [[[head, *pieces, head]]]
    naks = [[plain(11, 75, bytes(nak))] for nak in [(0, 0, 0), (2, 1, 0, 2), (3, 3, 3)]]
    talks += [
        [
            step(7, 40),
            naks[0],
            *[step(2, 9)] * 3,
            naks[1],
            step(2, 20),
            naks[2],
            step(2, 40),
        ]
    ]
    for topic in [b"$outcome/11", b"$fetch/1/a", b"$notice/a", b"$gone/1"]:
        talks += [
            [step(5, 4), [plain(50, 1, bytes([len(topic)]) + topic + b"\1\2\3\4")]]
        ]
    talks += [[step(4, 2, b"x"), step(1, 0, frame)] for frame in frames()]
    talks += [
        [step(3, pick, data) * 3] for pick in range(5) for data in vectors("body")
    ]
    connected = [plain(10, CONNACK, b"\0\x02"), plain(9, 35, b"\x01\x02")]
    for flags, talk in itertools.product([0x80, 0x88, 0x84, 0xD2, 0x83, 0x28], talks):
        script, counts = bytes([flags, 100]), itertools.count()
        for part in [connected, *talk]:
            if isinstance(part, list):
                spelled = [sealed(next(counts), it) if flags & 4 else it for it in part]
                part = b"".join(step(1, 0, frame) for frame in spelled)
            script += part
        yield script
    # A wake hears datagrams, each behind its length. These answer its counters 0 and 1.
    answers = [b"\x01\x02\x01\x01\xae\x03", b"\x03\x02\x00\x00"]
    short = [b"\xbe\x07\0\0" + answers[0], b"\xbe\x07\0\1" + answers[1]]
    short += [b"\xb3\x07\0\0\x01", b"\xb0\x01\x0e\x07\0\1\x01a\0\0x"]
    closed = [b"\xfe\x07\0salt" + answers[0], b"\xfe\x07\1salt" + answers[1]]
    closed += [b"\xf3\x07\0\x01", b"\xf0\x01\x0e\x07\1salt\x01a\0\0x"]
    for flags, forms, trailer in [(0, short, 2), (1, closed, 8)]:
        for pair in itertools.permutations(forms, 2):
            air = [bytes([len(it) + trailer]) + it + bytes(trailer) for it in pair]
            yield b"\x20\x20" + step(10, flags, b"".join(air)) * 2


TARGETS = {
    seeds.__name__: seeds
    for seeds in [
        c,
        links,
        filters,
        schemas,
        payloads,
        frames,
        tables,
        mavlink,
        tiers,
        mqtt,
        batches,
    ]
}

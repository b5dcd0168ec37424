"""Prints vectors.json: the later forms, long messages and wakes, written from SPEC.md alone.

It shares no code with the libraries, and takes its ciphers from the `cryptography` package.

    python3 adapters/make_vectors.py > adapters/vectors.json
"""

import binascii
import itertools
import json
import struct

from cryptography.hazmat.primitives.ciphers.aead import AESCCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

CONTROL = 3
CONNECT, CONNACK, PUBACK, PUBREC, PUBREL, PUBCOMP, SUBSCRIBE, SUBACK = range(1, 9)
PING, PONG, DISCONNECT = 11, 12, 13
WAKE = COMMAND_TYPE = 14
FRAGMENT, NAK, CANCEL, LEFT, RECEIPT = range(17, 22)
UNSIGNED, SIGNED, FOUR, EIGHT = range(4)
MASTER = bytes(range(0x10, 0x20))
SALT = bytes.fromhex("9a0b1c2d3e")
CONNECT_COUNTER = 70_000


def varint(value):
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes(out) + bytes([value])


def zigzag(value):
    return value * 2 if value >= 0 else -value * 2 - 1


def text(value):
    return varint(len(value.encode())) + value.encode()


def plain(qos, id, node, seq, body, topic="", batch=False):
    body = body if qos == CONTROL else text(topic) + body
    frame = struct.pack(">4H", len(body) + 10, seq, node, id << 2 | qos) + body
    return frame + struct.pack(">H", binascii.crc_hqx(frame, 0xFFFF))


def head(first, qos, id, node, topic, batch):
    first |= qos << 4
    flags = bool(topic) | batch << 1
    if flags or not 1 <= id <= (14 if qos == CONTROL else 2047):
        kind = bytes([first, flags]) + varint(id)
    elif qos == CONTROL or id < 8:
        kind = bytes([first | id])
    else:
        kind = bytes([first | 8 | id >> 8, id & 255])
    return kind + varint(node)


def with_crc(frame):
    return frame + struct.pack(">H", binascii.crc_hqx(frame, 0xFFFF) ^ 0xFFFF)


def short(qos, id, node, seq, body, topic="", batch=False):
    start = head(0x80, qos, id, node, topic, batch)
    number = struct.pack(">H", seq)
    if qos == 0 and start[0] & 15 and node > 127:
        number = number[1:]
    return with_crc(start + number + (text(topic) if topic else b"") + body)


def key(direction, node):
    info = f"pith1 {direction}".encode() + struct.pack(">H", node)
    return HKDF(SHA256(), 16, None, info).derive(MASTER)


def cell(kind, payload):
    """The value and size of the cell that starts a payload, or None."""
    if kind in (FOUR, EIGHT):
        size = 4 if kind == FOUR else 8
        return (
            (int.from_bytes(payload[:size], "big"), size)
            if len(payload) >= size
            else None
        )
    size = next((at + 1 for at, byte in enumerate(payload) if byte < 128), 0)
    value = sum((byte & 127) << 7 * at for at, byte in enumerate(payload[:size]))
    if value >> 64 or varint(value) != payload[:size]:
        return None
    return (value >> 1 ^ -(value & 1) if kind == SIGNED else value), size


def batch(layout, rows):
    columns = []
    for kind in layout:
        cells = [cell(kind, row) for row in rows]
        if None in cells:
            break
        steps = [
            (b - a + 2**63) % 2**64 - 2**63
            for (a, _), (b, _) in itertools.pairwise(cells)
        ]
        base = min(steps, default=0)
        code = min((max(steps, default=0) - base).bit_length(), 63)
        width = 64 if code == 63 else code
        bits = sum(step - base << width * at for at, step in enumerate(steps))
        packed = bits.to_bytes((len(steps) * width + 7) // 8, "little")
        first = rows[0][: cells[0][1]]
        columns.append(
            bytes([kind << 6 | code]) + first + varint(zigzag(base)) + packed
        )
        rows = [row[size:] for row, (_, size) in zip(rows, cells)]
    out = bytes([len(rows), len(columns) | any(rows) << 7]) + b"".join(columns)
    if any(rows):
        for before, tail in zip([b""] + rows, rows):
            out += b"\0" if tail == before else varint(len(tail) + 1) + tail
    return out


def climate(time, temperature, humidity, light, co2, occupied):
    return b"".join(
        map(varint, [time, zigzag(temperature), humidity, light, co2, occupied])
    )


READINGS = [
    climate(1_800_000_000, 2105, 4010, 3200, 6500, 0),
    climate(1_800_000_060, 2107, 4003, 3200, 6525, 0),
    climate(1_800_000_119, 2104, 4001, 3200, 6610, 1),
    climate(1_800_000_180, 2110, 3998, 3200, 6580, 1),
]
CLIMATE = [UNSIGNED, SIGNED, UNSIGNED, UNSIGNED, UNSIGNED, UNSIGNED]
BATCH = batch(CLIMATE, READINGS)
HELLO = bytes([1, 1, 30, 0, 0, 0])
FILTER = text("rooms/7/thermostat") + b"\1"
COMMAND = bytes.fromhex("0101a403")


def described(name, qos, id, node, seq, body, topic="", batch=False):
    """`body` is a publish's payload, or a control frame's body. QoS 3 marks the latter."""
    fields = {
        "name": name,
        "qos": qos,
        "id": id,
        "node": node,
        "seq": seq,
        "topic": topic,
        "batch": batch,
    }
    return fields | {"body": body.hex()}


def short_vector(name, *frame, **options):
    vector = described(name, *frame, **options)
    if not vector["batch"]:
        vector["plain"] = plain(*frame, **options).hex()
    bare = short(*frame, **options)
    return vector | {
        "frame": bare.hex(),
        "prefixed": (b"\xff" + varint(len(bare)) + bare).hex(),
    }


def sealed_vector(
    name, direction, envelope, qos, id, node, count, body, seq=None, **options
):
    vector = described(
        name, qos, id, node, count % 65536 if seq is None else seq, body, **options
    )
    topic = vector["topic"]
    clear = head(0xC0, qos, id, node, topic, vector["batch"]) + varint(count)
    secret = (text(topic) if topic else b"") + body
    if envelope == "counted":
        nonce, place = struct.pack(">I9x", count), {"counter": count}
    elif envelope == "echo":
        nonce, place = struct.pack(">IH7s", count, id, body), {"counter": count}
        clear, secret = clear + body, b""
    else:
        nonce = struct.pack(">I5sI", CONNECT_COUNTER, SALT, count)
        place = {"counter": CONNECT_COUNTER, "salt": SALT.hex(), "number": count}
        clear += struct.pack(">H", seq)
    frame = clear + AESCCM(key(direction, node), 8).encrypt(nonce, secret, clear)
    sealing = dict(direction=direction, envelope=envelope, **place)
    return vector | sealing | {"nonce": nonce.hex(), "frame": frame.hex()}


def batch_vector(name, layout, rows):
    readings = [row.hex() for row in rows]
    return {
        "name": name,
        "layout": layout,
        "readings": readings,
        "batch": batch(layout, rows).hex(),
    }


SHORT = [
    ("a reading", 0, 1, 7, 9, READINGS[0]),
    ("QoS 1", 1, 1, 7, 0x1234, READINGS[0]),
    ("QoS 2, the last id in the first byte", 2, 7, 127, 65535, b"\x2a"),
    ("the first id with a second byte", 0, 8, 7, 300, b"\x2a"),
    ("the last id with a second byte", 1, 2047, 7, 300, b"\x2a"),
    ("an id that needs the long head", 0, 16383, 65535, 300, b"\x2a"),
    (
        "node 128 at QoS 0 sends the low byte of its number",
        0,
        1,
        128,
        0x1234,
        READINGS[0],
    ),
    ("node 128 at QoS 1 sends all of it", 1, 1, 128, 0x1234, READINGS[0]),
    ("an empty payload", 0, 3, 1, 0, b""),
    ("CONNECT", CONTROL, CONNECT, 7, 1, HELLO),
    ("CONNACK", CONTROL, CONNACK, 7, 1, b"\0\1"),
    ("PUBACK", CONTROL, PUBACK, 7, 0x1234, b""),
    ("PUBREC with a code", CONTROL, PUBREC, 300, 0x1234, b"\x99"),
    ("SUBSCRIBE", CONTROL, SUBSCRIBE, 7, 2, FILTER),
    ("DISCONNECT", CONTROL, DISCONNECT, 7, 3, b"\x87"),
    ("an extension", CONTROL, 16, 7, 4, b"\1\2"),
]
SEALED = [
    ("the first reading", "up", "counted", 0, 1, 7, 0, READINGS[0]),
    ("QoS 1", "up", "counted", 1, 1, 7, 70_001, READINGS[1]),
    ("the last counter", "up", "counted", 2, 300, 300, 2**32 - 2, bytes(range(40))),
    ("CONNECT", "up", "counted", CONTROL, CONNECT, 7, CONNECT_COUNTER, HELLO),
    ("SUBSCRIBE", "up", "counted", CONTROL, SUBSCRIBE, 7, 70_002, FILTER),
    ("PING", "up", "counted", CONTROL, PING, 7, 70_003, b""),
    ("an extension", "up", "counted", CONTROL, 16, 7, 70_004, b"\1\2"),
    ("PUBREL", "up", "echo", CONTROL, PUBREL, 7, 70_005, b""),
    ("CONNACK", "down", "echo", CONTROL, CONNACK, 7, CONNECT_COUNTER, b"\0\0" + SALT),
    ("CONNACK for a spent counter", "down", "echo", CONTROL, CONNACK, 7, 5, b"\x91\0"),
    ("PUBACK", "down", "echo", CONTROL, PUBACK, 7, 70_001, b""),
    ("PUBACK for a quota", "down", "echo", CONTROL, PUBACK, 7, 70_001, b"\x97"),
    ("PUBCOMP", "down", "echo", CONTROL, PUBCOMP, 7, 70_005, b""),
    ("DISCONNECT", "down", "echo", CONTROL, DISCONNECT, 7, 70_003, b"\x87"),
    ("SUBACK", "down", "session", CONTROL, SUBACK, 7, 1, b"\1", 70_002 % 65536),
    ("a command", "down", "session", 1, 2, 7, 2, COMMAND, 0xBEEF),
    ("the command again", "down", "session", 1, 2, 7, 200, COMMAND, 0xBEEF),
    ("its PUBACK", "up", "session", CONTROL, PUBACK, 7, 1, b"", 0xBEEF),
    ("PONG", "up", "session", CONTROL, PONG, 7, 2, b"", 0x0102),
]
FLOATS = [
    struct.pack(">fd", value, value) for value in (1.5, -0.0, float("inf"), 1e-40)
]
BATCHES = [
    ("four readings", CLIMATE, READINGS),
    ("one reading", CLIMATE, READINGS[:1]),
    ("255 alike", CLIMATE, READINGS[:1] * 255),
    ("across zero", [SIGNED], [varint(zigzag(value)) for value in (2, -1, -3, 4)]),
    (
        "steps that wrap",
        [UNSIGNED],
        [varint(value) for value in (0, 2**64 - 1, 2**63, 0, 2**63 - 1)],
    ),
    ("63 bits count as 64", [UNSIGNED], [varint(value) for value in (0, 0, 2**62)]),
    ("floats", [FOUR, EIGHT], FLOATS),
    (
        "an optional field",
        [UNSIGNED, UNSIGNED, SIGNED],
        [COMMAND, b"\0\0", COMMAND, COMMAND],
    ),
    (
        "a string",
        [UNSIGNED],
        [b"\1" + text("on"), b"\2" + text("on"), b"\3" + text("off")],
    ),
    ("no valid varint", [UNSIGNED], [b"\x80\0", b"\1"]),
    ("empty payloads", [], [b"", b""]),
]
BAD_FRAMES = [
    ("an uninverted CRC", short(*SHORT[0][1:])[:-2] + plain(*SHORT[0][1:])[-2:]),
    ("a free first byte", with_crc(bytes.fromhex("bf070009"))),
    ("a free flag", with_crc(bytes.fromhex("8004010700092a"))),
    ("a flag on a control frame", with_crc(bytes.fromhex("b0010b070009"))),
    ("an id above 16,383", with_crc(bytes.fromhex("80008080010700092a"))),
    ("a node above 65,535", with_crc(bytes.fromhex("9180800400092a"))),
    ("no sequence number", with_crc(bytes.fromhex("910700"))),
    ("a prefix past the end", b"\xff\x20" + short(*SHORT[0][1:])),
    ("a prefix before a plain frame", b"\xff\x0a" + plain(CONTROL, PING, 7, 1, b"")),
]
BAD_BATCHES = [
    ("no readings", b"\0\0"),
    ("cut", BATCH[:-1]),
    ("a byte left over", BATCH + b"\0"),
    ("a spare bit", bytes.fromhex("020101050003")),
    ("four bytes overflow", bytes.fromhex("020180ffffffff02")),
    ("past 32,000 bytes", b"\xff\x80" + varint(127) + bytes(126) + bytes(254)),
]


BODY = bytes(at * 7 % 251 for at in range(1300))


def long_head(body, fragment_size):
    digest = struct.pack(">I", binascii.crc32(body))
    return varint(len(body)) + varint(fragment_size) + digest


def fragment(tag, index, fragment_size):
    return varint(tag) + varint(index) + BODY[index * fragment_size :][:fragment_size]


def nak(tag, held, fragment_size):
    first = next(index for index in itertools.count() if index not in held)
    span = 8 * min(32, fragment_size // 2)
    bits = sum(1 << at for at in range(span) if first + at in held)
    bitmap = bits.to_bytes((bits.bit_length() + 7) // 8, "little")
    return varint(tag) + varint(len(held)) + varint(first) + bitmap


NAKS = [
    ("nothing held", 0, [], 512),
    ("the middle one missing", 3, [0, 2], 512),
    ("all held", 4, [0, 1, 2], 512),
    ("holes", 300, [0, 1, 3, 4, 10, 11, 25], 40),
    ("some beyond the span", 70_000, [0, 2, 32, 33, 100], 8),
]
BAD_HEADS = [
    ("no body", varint(0) + varint(512) + bytes(4)),
    ("past 16 MiB", varint(2**24 + 1) + varint(512) + bytes(4)),
    ("fragments too small", varint(600) + varint(7) + bytes(4)),
    ("fragments too large", varint(600) + varint(513) + bytes(4)),
    ("cut", long_head(BODY, 512)[:-1]),
    ("a byte left over", long_head(BODY, 512) + b"\0"),
]


def weak_links():
    head, last = long_head(BODY, 512), fragment(3, 2, 512)
    holes = nak(3, [0, 2], 512)
    controls = [
        ("CONNECT, long and sleeping", CONNECT, bytes([1, 6, 0, 0, 0, 0])),
        ("CONNACK, long", CONNACK, b"\0\2"),
        ("the first FRAGMENT, untagged", FRAGMENT, fragment(0, 0, 512)),
        ("the last FRAGMENT", FRAGMENT, last),
        ("NAK", NAK, holes),
        ("CANCEL", CANCEL, b""),
        ("LEFT", LEFT, varint(300)),
    ]
    publishes = [
        ("a head", 1, 0, head, "$long/photos/north"),
        (
            "a head for its own topic, with a deadline",
            2,
            1,
            head,
            "$long/$deadline/600/",
        ),
        ("a notice", 1, 0, b"".join(map(varint, [42, 48213, 3, 597])), "$notice/a/b"),
    ]
    sealed = [
        ("FRAGMENT", "up", "session", CONTROL, FRAGMENT, 7, 3, last, 9),
        ("its NAK", "down", "session", CONTROL, NAK, 7, 5, holes, 9),
        ("FRAGMENT to a device", "down", "session", CONTROL, FRAGMENT, 7, 6, last, 9),
        ("the device's NAK", "up", "session", CONTROL, NAK, 7, 4, holes, 9),
        ("CANCEL", "up", "session", CONTROL, CANCEL, 7, 5, b"", 9),
        ("LEFT", "up", "echo", CONTROL, LEFT, 7, 70_001, varint(300)),
    ]
    return {
        "body": BODY.hex(),
        "heads": [
            {"fragment_size": size, "payload": long_head(BODY, size).hex()}
            for size in (512, 40, 8)
        ],
        "bad_heads": [{"name": name, "payload": it.hex()} for name, it in BAD_HEADS],
        "naks": [
            {"name": name, "tag": tag, "held": held, "fragment_size": size}
            | {"body": nak(tag, held, size).hex()}
            for name, tag, held, size in NAKS
        ],
        "short": [
            short_vector(name, CONTROL, id, 7, 9, body) for name, id, body in controls
        ]
        + [
            short_vector(name, qos, id, 7, 9, payload, topic=topic)
            for name, qos, id, payload, topic in publishes
        ],
        "sealed": [sealed_vector(*row) for row in sealed],
    }


FIX = bytes.fromhex("6cab9ba4e39a6111155180")
INTERVAL = bytes.fromhex("000f")
WAKE_SALT = bytes.fromhex("5a1b2c3d")


def both_forms(direction, type, node, counter, bodies, topic="", batch=False, salt=b""):
    """A frame of a wake, sealed and short. `bodies` makes its body, given a modulus."""
    clear = head(0xC0, CONTROL, type, node, topic, batch) + varint(counter) + salt
    secret = (text(topic) if topic else b"") + bodies(2**32)
    if type != WAKE:
        nonce = struct.pack(">IH7s", counter, type, secret)
        clear, secret = clear + secret, b""
    elif direction == "up":
        nonce = struct.pack(">I9x", counter)
    else:
        nonce = struct.pack(">IH4s3x", counter, type, salt)
    sealed = clear + AESCCM(key(direction, node), 8).encrypt(nonce, secret, clear)
    unsealed = short(CONTROL, type, node, counter % 65536, bodies(65536), topic, batch)
    return {"nonce": nonce.hex(), "sealed": sealed.hex(), "short": unsealed.hex()}


def wake_vector(name, node, counter, qos, id, payload, receipt=None, **options):
    """`receipt` is a command's number, and whether the device refused it."""
    number, refused = receipt or (None, False)

    def body(modulus):
        kind = varint(id * 4 + 2 * bool(receipt) + qos)
        stated = varint((counter - number) % modulus * 2 + refused) if receipt else b""
        return kind + stated + payload

    return (
        {"name": name, "node": node, "counter": counter, "qos": qos, "id": id}
        | {"topic": "", "batch": False, "payload": payload.hex()}
        | options
        | {"receipt": number, "refused": refused}
        | both_forms("up", WAKE, node, counter, body, **options)
    )


def command_vector(name, node, counter, number, more, id, payload, topic=""):
    def body(modulus):
        return varint((counter - number) % modulus * 2 + more) + varint(id) + payload

    return (
        {"name": name, "node": node, "counter": counter, "number": number}
        | {"more": more, "id": id, "topic": topic, "payload": payload.hex()}
        | {"salt": WAKE_SALT.hex()}
        | both_forms("down", COMMAND_TYPE, node, counter, body, topic, salt=WAKE_SALT)
    )


def echo_vector(name, direction, type, node, counter, code):
    body = bytes([code] if code else [])
    fields = {"name": name, "node": node, "counter": counter, "code": code}
    return fields | both_forms(direction, type, node, counter, lambda _: body)


def wakes():
    return {
        "wakes": [
            wake_vector("the first fix", 7, 0, 1, 30, FIX),
            wake_vector("a fix", 7, 300, 1, 30, FIX),
            wake_vector("with a receipt", 7, 301, 1, 30, FIX, (300, False)),
            wake_vector("with a refusal", 300, 65_540, 0, 2047, FIX, (65_400, True)),
            wake_vector("empty", 7, 301, 1, 0, b"", (300, False)),
            wake_vector("padded", 7, 302, 1, 0, bytes(12)),
            wake_vector("a topic", 7, 303, 1, 0, b"open", topic="yard/gate"),
            wake_vector("a batch", 7, 304, 1, 1, BATCH, batch=True),
        ],
        "commands": [
            command_vector("an interval", 7, 300, 300, False, 31, INTERVAL),
            command_vector("again, and more", 7, 301, 300, True, 31, INTERVAL),
            command_vector("long after", 300, 65_540, 65_400, False, 2047, b""),
            command_vector("a topic", 7, 303, 303, False, 0, b"shut", "yard/gate"),
        ],
        "pubacks": [
            echo_vector("sleep", "down", PUBACK, 7, 300, 0),
            echo_vector("ask again", "down", PUBACK, 7, 300, 1),
            echo_vector("refused", "down", PUBACK, 7, 300, 0x99),
        ],
        "receipts": [
            echo_vector("taken", "up", RECEIPT, 7, 300, 0),
            echo_vector("refused", "up", RECEIPT, 300, 65_400, 0x99),
        ],
    }


def vectors():
    named = {"topic": "yard/gate"}
    return {
        "short": [short_vector(*row) for row in SHORT]
        + [
            short_vector("a topic", 1, 1, 7, 9, READINGS[0], **named),
            short_vector("opaque bytes", 0, 0, 300, 0x1234, b"open", **named),
            short_vector("a batch", 1, 1, 7, 9, BATCH, batch=True),
        ],
        "bad_frames": [
            {"name": name, "frame": frame.hex()} for name, frame in BAD_FRAMES
        ],
        "batches": [batch_vector(*row) for row in BATCHES],
        "bad_batches": [
            {"name": name, "batch": body.hex()} for name, body in BAD_BATCHES
        ],
        "master_key": MASTER.hex(),
        "keys": [
            {"node": node, "up": key("up", node).hex(), "down": key("down", node).hex()}
            for node in (7, 300)
        ],
        "sealed": [sealed_vector(*row) for row in SEALED]
        + [
            sealed_vector("a topic", "up", "counted", 1, 0, 7, 5, b"open", **named),
            sealed_vector("a batch", "up", "counted", 1, 1, 7, 6, BATCH, batch=True),
        ],
        "weak_links": weak_links(),
        "wakes": wakes(),
    }


if __name__ == "__main__":
    print(json.dumps(vectors(), indent=1))

"""Frames and payloads, byte for byte."""

import base64
import json
import math
import struct
from datetime import datetime

import pytest

from pith_device import UDP, Config, Device, MisfitError, Session, decode, encode, kinds
from pith_device.batch import Cell, layout, pack
from pith_device.errors import FrameError
from pith_device.forms import read_plain, read_unsealed, write_plain, write_short
from pith_device.frames import Frame, Type, control
from pith_device.framing import prefixed, split_datagram
from pith_device.long import Nak, Offer
from pith_device.primitives import varint
from pith_device.reassembly import Reassembly
from pith_device.sealing import Sealed, derive_key
from pith_messages import MESSAGES, Meter, RoomClimate, Sample, Thermostat
from support import REPOSITORY, MemoryStore

OURS = json.loads((REPOSITORY / "adapters/vectors.json").read_text())
WEAK = OURS["weak_links"]
BY_ID = {message.SCHEMA.id: message for message in MESSAGES}
unhex = bytes.fromhex


def each(vectors):
    return pytest.mark.parametrize("vector", vectors, ids=lambda vector: vector["name"])


@pytest.fixture
def wire():
    return json.loads((REPOSITORY / "adapters/wire-vectors.json").read_text())


def from_json(kind, value):
    if isinstance(value, list):
        return [from_json(kind, element) for element in value]
    match kind, value:
        case kinds.Time(), str():
            return datetime.fromisoformat(value)
        case kinds.Bytes(), str():
            return base64.b64decode(value)
        case kinds.Enumeration(), str():
            return kind.values[value.upper()]
        case kinds.Integer(), str():
            return int(value)
        case kinds.Float(bits=32), float():
            return struct.unpack("f", struct.pack("f", value))[0]
    return value


def test_plain_publishes(wire):
    assert wire["publish"]
    for vector in wire["publish"]:
        frame = read_plain(unhex(vector["hex"]))
        assert (frame.seq, frame.node, frame.qos) == (vector["seq"], vector["node"], vector["qos"])
        schema = BY_ID[frame.id].SCHEMA
        assert schema.name == vector["message"]
        assert (frame.topic or schema.topic_for(frame.node)) == vector["topic"]
        message = decode(BY_ID[frame.id], frame.body)
        for field, shown in zip(schema.fields, json.loads(vector["json"]).values(), strict=True):
            value = getattr(message, field.name)
            if isinstance(value, float) and shown is None:
                assert not math.isfinite(value)
            else:
                assert value == from_json(field.kind, shown)
        sent = []
        device = Device(Config(node=frame.node, store=MemoryStore(frame.seq)), UDP, sent.append)
        device.publish(0, message, frame.qos, frame.topic)
        device.poll(0)
        assert sent == [unhex(vector["hex"])]


def test_plain_control_frames_as_a_conversation(wire):
    frames = [unhex(vector["hex"]) for vector in wire["control"]]
    connect, connack, refusal, subscribe, suback, puback, pubrec, pubrel, pubcomp = frames[:9]
    ping, pong, disconnect = frames[9:]
    login = {"client_id": "room-7", "user": "ann", "password": "pw"}
    session = Session(keep_alive_s=300, clean_start=True, long_bytes=0, **login)
    config = Config(node=7, session=session, messages=[Thermostat], store=MemoryStore(1))
    sent = []
    device = Device(config, UDP, sent.append)

    def hear(data, now=0):
        sent.clear()
        device.receive(now, data)
        device.poll(now)
        return sent

    assert hear(b"") == [connect]
    device.subscribe(Thermostat, qos=1)
    assert hear(refusal) == []
    assert hear(connack) == [subscribe]
    assert hear(suback) == []
    device.publish(0, Meter(litres=1), qos=1)
    device.publish(0, Meter(litres=2), qos=2)
    device.poll(0)
    assert hear(puback + pubrec) == [pubrel]
    assert hear(pubcomp) == []
    assert device.is_idle
    assert hear(b"", 300) == [ping]
    assert hear(pong, 300) == []
    device.disconnect()
    assert hear(b"", 300) == [disconnect]


def test_plain_rejects(wire):
    for vector in wire["rejected"]:
        data = unhex(vector["hex"])
        if vector["reason"] in ("crc", "length"):
            with pytest.raises(FrameError, match=f"(?i){vector['reason']}"):
                read_plain(data)
        elif vector["reason"] == "schema":
            frame = read_plain(data)
            if vector["name"] == "a byte left over":
                # A device takes it for a newer group.
                assert encode(decode(BY_ID[frame.id], frame.body)) == frame.body[:-1]
                continue
            with pytest.raises(MisfitError):
                decode(BY_ID[frame.id], frame.body)


def frame_of(vector, number):
    parts = (vector[key] for key in ("node", "id", "qos"))
    return Frame(number, *parts, unhex(vector["body"]), vector["topic"], vector["batch"])


@each(OURS["short"] + WEAK["short"])
def test_short_frames(vector):
    frame = frame_of(vector, vector["seq"])
    assert write_short(frame).hex() == vector["frame"]
    assert prefixed(write_short(frame)).hex() == vector["prefixed"]
    if not frame.is_batch:
        assert write_plain(frame).hex() == vector["plain"]
    first, second = map(read_unsealed, split_datagram(unhex(vector["prefixed"] + vector["frame"])))
    assert first == second
    assert first in (frame, frame_of(vector, vector["seq"] & 0xFF))


@each(OURS["bad_frames"])
def test_bad_frames(vector):
    with pytest.raises(FrameError):
        list(map(read_unsealed, split_datagram(unhex(vector["frame"]))))


@each(OURS["batches"])
def test_batches(vector):
    cells = [Cell(kind) for kind in vector["layout"]]
    assert pack(cells, [unhex(row) for row in vector["readings"]]).hex() == vector["batch"]


def test_layouts():
    assert layout(RoomClimate.SCHEMA) == [0, 1, 0, 0, 0, 0]
    assert layout(Sample.SCHEMA) == [0, 1, 0, 2, 3]
    assert layout(Meter.SCHEMA) == [0] * 6


def test_keys():
    for vector in OURS["keys"]:
        for direction in ("up", "down"):
            key = derive_key(unhex(OURS["master_key"]), direction, vector["node"])
            assert key.hex() == vector[direction]


def sealed_frame(name):
    return unhex(next(vector["frame"] for vector in OURS["sealed"] if vector["name"] == name))


def connected(next_counter=70_010):
    form = Sealed(7, unhex(OURS["master_key"]), lambda: next_counter)
    form.write(control(Type.CONNECT, 70_000, 7))
    assert form.read(sealed_frame("CONNACK")).body == b"\0\0"
    return form


@each(OURS["sealed"] + WEAK["sealed"])
def test_sealed_frames(vector):
    in_session = vector["envelope"] == "session"
    frame = frame_of(vector, vector["seq"] if in_session else vector["counter"])
    if frame.node != 7 or frame.type == Type.CONNACK:
        form = Sealed(frame.node, unhex(OURS["master_key"]), lambda: 0)
        form.write(control(Type.CONNECT, frame.number, frame.node))
    else:
        form = connected()
    if vector["direction"] == "up":
        for _ in range(vector.get("number", 1)):
            data = form.write(frame)
        assert data.hex() == vector["frame"]
    elif frame.type == Type.CONNACK:
        assert form.read(unhex(vector["frame"])).body == frame.body[:2]
    else:
        assert form.read(unhex(vector["frame"])) == frame


@each([vector for vector in OURS["sealed"] if vector["direction"] == "down"])
def test_a_sealed_frame_that_is_cut_or_altered_does_not_open(vector):
    data, form = unhex(vector["frame"]), connected()
    number = int.from_bytes(data)
    damaged = [(number ^ 1 << bit).to_bytes(len(data)) for bit in range(8 * len(data))]
    for other in damaged + [data[:size] for size in range(1, len(data))]:
        try:
            assert form.read(other) is None
        except FrameError:
            continue


def test_sealed_frames_are_not_taken_twice_or_late():
    form = connected()
    assert form.read(sealed_frame("the command again"))
    for name in ("the command again", "a command", "CONNACK"):
        assert form.read(sealed_frame(name)) is None
    for next_counter, is_taken in ((70_001, 0), (70_002, 1), (102_769, 1), (102_770, 0)):
        assert bool(connected(next_counter).read(sealed_frame("PUBACK"))) == is_taken
    restarted = Sealed(7, unhex(OURS["master_key"]), lambda: 70_257)
    restarted.write(control(Type.CONNECT, 70_256, 7))
    for name in ("CONNACK", "a command", "DISCONNECT"):
        assert restarted.read(sealed_frame(name)) is None
    with pytest.raises(FrameError, match="not sealed"):
        form.read(write_plain(control(Type.DISCONNECT, 1, 7)))


def test_heads():
    for vector in WEAK["heads"]:
        offer = Offer.of(unhex(WEAK["body"]), vector["fragment_size"])
        assert offer.head_for(Frame(0, 7, 0, 1)).body.hex() == vector["payload"]
        assert Offer.read(unhex(vector["payload"])) == offer


@each(WEAK["bad_heads"])
def test_bad_heads(vector):
    head = Frame(9, 7, 0, 1, unhex(vector["payload"]), "$long/t")
    assert Reassembly(2**24, 60).take_head(0, head) == 0x99


@each(WEAK["naks"])
def test_naks(vector):
    body, reassembly = unhex(WEAK["body"]), Reassembly(2**24, 60)
    offer = Offer.of(body, vector["fragment_size"])
    reassembly.take_head(0, offer.head_for(Frame(9, 7, 0, 1)))
    for index in vector["held"]:
        fragment = varint(vector["tag"]) + varint(index) + body[offer.place(index)]
        reassembly.take_fragment(0, control(Type.FRAGMENT, 9, 7, fragment))
    assert reassembly.due().body.hex() == vector["body"]
    assert Nak.read(unhex(vector["body"])).write().hex() == vector["body"]


def test_only_a_sealed_fragment_may_come_late():
    nak, fragment = (unhex(WEAK["sealed"][index]["frame"]) for index in (1, 2))
    form = connected()
    assert not form.read(fragment).is_late
    assert form.read(fragment).is_late
    assert form.read(nak) is None

"""The protocol's rules, one at a time, in virtual time."""

from itertools import pairwise
from random import Random

import pytest

import pith_device as pith
from bench import READING, Bench, command, connected
from pith_device import seen
from pith_device.forms import Head
from pith_device.frames import Frame, Type, control
from pith_device.framing import split_datagram
from pith_device.primitives import Reader
from pith_messages import Meter, Thermostat, ThermostatMode
from support import MemoryStore

KEY = bytes(range(16))


def test_repeats_are_the_same_bytes_with_backoff():
    bench = Bench()
    bench.publish(1)
    bench.poll()
    first, times = list(bench.sent), [0]
    for _ in range(6):
        bench.wake()
        assert bench.sent == first
        times.append(bench.now)
    for (before, after), wait in zip(pairwise(times), (0.5, 1, 2, 4, 8, 8), strict=True):
        assert wait <= after - before <= 1.25 * wait


def test_one_datagram_is_in_flight_and_only_its_unanswered_frames_repeat():
    bench = Bench()
    first = [bench.publish(1) for _ in range(3)]
    bench.poll()
    later, unordered = bench.publish(1), bench.publish(0)
    assert [frame.seq for frame in bench.poll()] == [unordered]
    bench.answer(Type.PUBACK, first[1])
    assert [frame.seq for frame in bench.wake()] == first[::2]
    assert len(bench.sent) == 1
    assert bench.answer(Type.PUBACK, later) == []
    for seq in first:
        bench.answer(Type.PUBACK, seq)
    assert [frame.seq for frame in bench.poll()] == [later]


def test_a_sender_stays_within_256_numbers():
    bench = Bench(pith.TCP)
    numbers = [bench.publish(1) for _ in range(257)]
    assert len(bench.poll()) == 257
    bench.answer(Type.PUBACK, numbers[1])
    with pytest.raises(pith.BusyError):
        bench.publish(0)
    bench.answer(Type.PUBACK, numbers[0])
    assert bench.publish(0) == numbers[0] + 257


def test_only_a_quota_is_retried():
    bench = Bench(pith.TCP)
    seq = bench.publish(2)
    bench.poll()
    assert bench.answer(Type.PUBREC, seq, b"\x97") == [pith.Deferred(seq)]
    later = bench.publish(1)
    assert bench.poll() == []
    assert [frame.seq for frame in bench.wake()] == [seq, later]
    assert bench.answer(Type.PUBREC, seq, b"\x99") == [pith.Published(seq, 0x99)]
    assert bench.poll() == []


def test_a_number_rests_for_two_minutes_on_udp():
    bench = Bench()
    seq = bench.publish(1)
    bench.poll()
    bench.answer(Type.PUBACK, seq)
    for _ in range(255):
        for _ in range(257):
            bench.device.publish(0, b"", 0, "t")
        bench.device.poll(0)
    with pytest.raises(pith.BusyError, match="two minutes"):
        bench.publish(1)
    bench.wake()
    assert (bench.now, bench.publish(1)) == (120, seq)


def test_a_pubrec_from_before_a_restart_is_released():
    bench = Bench()
    assert bench.answer(Type.PUBREC, 9) == []
    assert bench.poll() == [control(Type.PUBREL, 9, 7)]


def test_copies_are_answered_and_not_passed_on_until_a_window_after_the_last():
    bench = connected(keep_alive_s=0)
    for now, is_new in ((0, True), (59, False), (118, False), (178, True)):
        bench.now = now
        assert len(bench.hear(command(5, 1))) == is_new
        assert bench.poll() == [control(Type.PUBACK, 5, 7)]
    assert bench.hear(command(5, 1, b"y")) == [pith.Received(b"y", "t", 1)]


def test_qos_2_stays_a_copy_until_a_window_after_its_release():
    bench = connected(keep_alive_s=0)
    assert bench.hear(command(5, 2))
    assert bench.poll() == bench.wake() == bench.wake() == [control(Type.PUBREC, 5, 7)]
    assert bench.device.wake_at is None
    bench.now = 1000
    assert not bench.hear(command(5, 2))
    bench.now = 2000
    bench.answer(Type.PUBREL, 5)
    assert bench.poll()[-1] == control(Type.PUBCOMP, 5, 7)
    bench.now = 2059
    assert not bench.hear(command(5, 2))
    bench.now = 2120
    assert bench.hear(command(5, 2))
    bench.hear(*[command(6, 0)] * 1024)
    bench.now = 2200
    assert bench.hear(command(5, 2))


def test_without_room_for_a_record_the_rest_of_the_datagram_waits(monkeypatch):
    monkeypatch.setattr(seen, "MAX_RECORDS", 1)
    bench = connected()
    assert len(bench.hear(command(1, 1), command(2, 1), command(1, 1), command(3, 2))) == 1
    assert [frame.body for frame in bench.poll()] == [b"", b"\x97", b"", b"\x97"]
    bench.now = 60
    assert bench.hear(command(2, 1))


def test_messages_before_the_first_connack_and_for_other_nodes_are_ignored():
    assert Bench(session=pith.Session()).hear(command(1, 1)) == []
    assert connected().hear(Frame(1, 8, 0, 1, b"", "t")) == []


def test_a_command_with_newer_fields_is_read_and_an_unknown_one_is_reported():
    bench = connected()
    bench.device.subscribe(Thermostat)
    known, unknown = bench.hear(Frame(1, 7, 2, 0, b"\0\2\x2a"), Frame(2, 7, 99, 0, b"?"))
    assert known == pith.Received(Thermostat(mode=ThermostatMode.COOL), "rooms/7/thermostat", 0)
    assert (unknown.message_id, unknown.payload) == (99, b"?")


def test_a_lost_session_is_made_again_without_clean_start():
    bench = connected(clean_start=True)
    bench.device.subscribe("a", 1)
    bench.device.subscribe("b", 1)
    bench.device.unsubscribe("b")
    subscribe, unsubscribe = bench.poll()
    assert bench.answer(Type.SUBACK, subscribe.seq, b"\1") == [pith.Subscribed("a", 1)]
    assert bench.answer(Type.UNSUBACK, unsubscribe.seq, b"\0") == [pith.Unsubscribed("b", 0)]
    bench.publish(1)
    (publish,) = bench.poll()
    assert bench.answer(Type.DISCONNECT, 0, b"\x87") == [pith.Disconnected(0x87)]
    assert bench.poll() == []
    (connect,) = bench.wake()
    assert (connect.type, connect.body[1] & 1) == (Type.CONNECT, 0)
    assert bench.wake() == [connect]
    bench.answer(Type.CONNACK, connect.seq, b"\0\1")
    repeated, again = bench.poll()
    assert (repeated, again.body) == (publish, subscribe.body)


def test_a_stale_counter_is_replaced():
    bench = Bench(session=pith.Session(), messages=[Thermostat])
    (first,) = bench.poll()
    bench.answer(Type.CONNACK, first.seq, b"\x91\0")
    (second,) = bench.wake()
    bench.answer(Type.CONNACK, second.seq, b"\0\0")
    bench.device.subscribe("a")
    assert bench.answer(Type.SUBACK, bench.poll()[0].seq, b"\x91") == []
    assert [(frame.type, frame.seq) for frame in bench.poll()] == [(Type.SUBSCRIBE, first.seq + 3)]


def test_silence_brings_pings_and_then_a_new_connection():
    bench = connected(keep_alive_s=10)
    assert (bench.wake()[0].type, bench.now) == (Type.PING, 10)
    while frames := bench.wake():
        assert frames[0].type == Type.PING
    assert (type(bench.events[0]), bench.now) == (pith.LinkBroken, 20)
    assert bench.wake()[0].type == Type.CONNECT
    waits = [bench.device.link_lost(0) for _ in range(5)]
    assert waits == sorted(waits)
    assert waits[-1] >= 8


def test_a_batch_leaves_when_full_or_late_and_takes_a_number_for_each_reading():
    bench = Bench(batching=pith.Batching(readings=3, delay_s=5))
    for _ in range(4):
        bench.device.collect(0, READING)
    (batch,) = bench.poll()
    assert (batch.is_batch, batch.body[0]) == (True, 3)
    (single,) = bench.wake()
    assert (bench.now, single.is_batch, single.seq) == (5, False, batch.seq + 3)
    assert bench.device.is_idle


def test_what_waited_for_room_leaves_in_the_poll_that_makes_it():
    bench = connected(pith.TCP, keep_alive_s=0)
    for _ in range(257):
        bench.publish(0)
    bench.device.subscribe("a")
    for _ in range(32):
        bench.device.collect(0, READING)
    *_, subscribe, batch = bench.poll()
    assert (subscribe.type, batch.is_batch) == (Type.SUBSCRIBE, True)


def test_nothing_larger_than_the_link_is_sent():
    bench, random = Bench(pith.UDP.limited_to(51), batching=pith.Batching(200)), Random(1)
    with pytest.raises(pith.TooLargeError, match="52 bytes"):
        bench.device.publish(0, bytes(40), 0, "t")
    for _ in range(200):
        bench.device.collect(0, Meter(litres=random.getrandbits(20)))
    assert sum(frame.body[0] if frame.is_batch else 1 for frame in bench.poll()) == 200
    assert 48 < max(map(len, bench.sent)) <= 51


def test_a_sealed_counter_is_stored_first_and_never_comes_again():
    store, random, counters = MemoryStore(), Random(1), []

    def send(data):
        for frame in split_datagram(data):
            reader = Reader(frame)
            Head.read(reader)
            counters.append(reader.varint())
            assert counters[-1] < store.counter

    for _ in range(20):
        device = pith.Device(pith.Config(node=7, key=KEY, store=store), pith.UDP, send)
        for _ in range(random.randrange(1, 400)):
            random.choice([device.publish, device.collect])(0, READING)
            device.poll(0)
    assert counters[0] == 0
    assert counters == sorted(set(counters))
    assert store.writes < 40
    counters.clear()
    store.is_full = True
    device = pith.Device(pith.Config(node=7, key=KEY, store=store), pith.UDP, send)
    with pytest.raises(OSError, match="no space"):
        device.publish(0, READING)
    device.poll(0)
    assert counters == []
    with pytest.raises(pith.PithError, match="new key"):
        Bench(key=KEY, store=MemoryStore(2**32 - 1)).publish(0)


def test_a_file_store_lasts_and_is_not_shared(tmp_path):
    store = pith.FileStore(tmp_path / "counter")
    with pytest.raises(pith.PithError, match="locked"):
        pith.FileStore(tmp_path / "counter")
    assert store.load_counter() is None
    store.save_counter(2**32)
    store.close()
    assert pith.FileStore(tmp_path / "counter").load_counter() == 2**32
    (tmp_path / "other").write_text("not a store" * 20)
    with pytest.raises(pith.PithError, match="not a database"):
        pith.FileStore(tmp_path / "other")


def test_a_sampler_keeps_its_rate_and_counts_what_it_missed():
    sampler = pith.Sampler(10, 2)
    assert [now for now in (9, 10, 11, 12.5, 14, 21, 21.5, 22) if sampler.due(now)] == [
        *(10, 12.5, 14, 21, 22)
    ]
    assert sampler.missed == 2


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda: pith.Config(node=65536), "1 to 65535"),
        (lambda: pith.Config(node=7, key=KEY), "needs a store"),
        (lambda: pith.Config(node=7, key=KEY.hex()), "bytes.fromhex"),
        (lambda: pith.Client("127.0.0.1:7883", pith.Config(node=7)), "udp://HOST:PORT"),
        (lambda: Bench().device.subscribe("a"), "need a session"),
        (lambda: connected(keep_alive_s=0).device.subscribe("a"), "keep_alive_s"),
        (lambda: Bench().device.publish(0, b"x"), "need a topic"),
        (lambda: Bench().publish(3), "0, 1 or 2"),
    ],
)
def test_a_mistake_says_what_to_change(mistake, text):
    with pytest.raises(ValueError, match=text):
        mistake()


def test_a_keep_alive_of_a_day_is_kept():
    bench = connected(keep_alive_s=86_400)
    assert bench.poll(86_399) == []
    assert [frame.type for frame in bench.poll(86_400)] == [Type.PING]


def test_a_device_publishes_within_frames_of_11_bytes():
    bench = Bench(pith.UDP.limited_to(11), short=True)
    bench.publish(0)
    bench.publish(0)
    assert len(bench.poll()) == 2
    assert [len(datagram) for datagram in bench.sent] == [9, 9]


def test_a_sleeper_that_finds_its_session_gone_connects_at_once_but_not_twice_in_a_row():
    bench = connected(sleeps=True, keep_alive_s=0)
    bench.device.prepare_to_sleep()
    bench.answer(Type.DISCONNECT, bench.poll()[0].seq, b"\x87")
    bench.connect()
    bench.answer(Type.DISCONNECT, bench.poll()[0].seq, b"\x87")
    assert bench.poll() == []
    assert [frame.type for frame in bench.wake()] == [Type.CONNECT]


def test_a_sealed_counter_is_stored_as_the_next_multiple_of_256():
    bench = Bench(key=bytes(16), store=(store := MemoryStore(100)))
    stored = set()
    for _ in range(200):
        bench.publish(0)
        bench.device.poll(0)
        stored.add(store.counter)
    assert (stored, store.writes) == ({256, 512}, 2)

"""Commands that wait or cannot be read, and deadlines while the wall clock steps."""

import time
from collections.abc import Iterator
from pathlib import Path

import pytest

import pith_device as pith
from bench import READING, Bench
from pith_device import clock
from pith_messages import Meter, Thermostat
from support import PATIENCE_S, Gateway, Paho, of_type, wait_for

YEAR_S = 365 * 24 * 3600


@pytest.fixture
def gateway(tmp_path: Path) -> Iterator[Gateway]:
    gateway = Gateway(tmp_path)
    gateway.start()
    yield gateway
    gateway.kill()


def test_a_command_that_cannot_be_read_has_failed(gateway: Gateway, tmp_path: Path) -> None:
    events: list[pith.Event] = []
    journal = pith.Journal(tmp_path / "journal.db")
    config = pith.Config(node=7, session=pith.Session(), store=journal)
    with (
        Paho(gateway, "$outcome/#") as operator,
        pith.Client(gateway.url("udp"), config, events.append) as client,
    ):
        client.subscribe("rooms/7/thermostat", 2)
        client.flush()
        operator.publish("$confirm/a/600/rooms/7/thermostat", {"mode": "cool"}, 2)
        wait_for(client, events, pith.Unreadable)
        client.flush()
        assert operator.next().payload == b"failed"
        client.subscribe(Thermostat, 2)
        operator.publish("$confirm/a/600/rooms/7/thermostat", {"mode": "cool"}, 2)
        wait_for(client, events, pith.Received)
        client.flush()
        assert operator.next().payload == b"delivered"
    assert len(journal.history()) == 1
    journal.close()


def test_publishing_leaves_a_waiting_command_alone(gateway: Gateway) -> None:
    url, events = gateway.url("udp"), list[pith.Event]()
    config = pith.Config(node=7, session=pith.Session())
    with pith.Client(url, config) as client:
        client.subscribe(Thermostat, 1)
    with Paho(gateway, "meters/7") as operator:
        operator.publish("rooms/7/thermostat", {"mode": "cool"}, 1)
        confirming = pith.Config(node=7, session=pith.Session(), store=pith.Journal(None))
        with pith.Client(url, confirming, events.append) as client:
            ticket = client.post(Meter(litres=1), deadline_s=60, confirm=True)
            assert client.outcome(ticket, PATIENCE_S).result == "delivered"
        with pith.Client(url, config, events.append) as client:
            client.publish(Meter(litres=2), 1)
            client.flush()
            assert not of_type(events, pith.Received) + of_type(events, pith.Unreadable)
            client.subscribe(Thermostat, 1)
            (received,) = wait_for(client, events, pith.Received)
    assert received.message.mode.name == "COOL"


@pytest.mark.parametrize(
    ("before_s", "after_s", "reboots", "left_s"),
    [
        (0, YEAR_S, False, 7200),
        (0, -YEAR_S, False, 7200),
        (-50 * YEAR_S, 0, True, 7200),
        (0, -50 * YEAR_S, True, 7200),
        (0, 3600, True, 3600),
    ],
)
def test_a_deadline_does_not_move_with_the_wall_clock(
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    before_s: int,
    after_s: int,
    reboots: bool,
    left_s: int,
) -> None:
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + before_s)
    journal = pith.Journal(tmp_path / "journal.db")
    bench = Bench(store=journal)
    bench.device.post(READING, 2, deadline_s=7200)
    monkeypatch.setattr(time, "time", lambda: real_time() + after_s)
    assert bench.device.tick(0) == []
    journal.close()
    if reboots:
        monkeypatch.setattr(clock, "_boot_id", lambda: "another")
    journal = pith.Journal(tmp_path / "journal.db")
    (frame,) = Bench(store=journal).poll()
    assert left_s - 600 < int(frame.topic.split("/")[1]) <= left_s
    journal.close()

"""The blocking client against the real gateway, with Paho on the other side."""

import csv
import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime
from itertools import count
from random import Random

import pytest

import pith_device as pith
from pith_device.transports import transport_for
from pith_messages import Meter, RoomClimate, Thermostat, ThermostatMode
from support import (
    ALL_TOPICS,
    PACKAGE,
    PATIENCE_S,
    QUICK,
    SETS,
    Cable,
    Gateway,
    MemoryStore,
    Paho,
    generate,
    of_type,
    run,
    shared,
    wait_for,
)

FORMS = ["plain", "short", "sealed"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder, cable = tmp_path_factory.mktemp("gateway"), Cable()
    gateway = Gateway(folder, f'[[compact.serial]]\npath = "{cable.gateway_end}"{ALL_TOPICS}')
    gateway.serial_url = f"serial://{cable.device_end}?baud=115200"
    # Nodes above 127 have a shorter number in short frames, so both kinds take their turn.
    gateway.clear_nodes = (node + 200 * (node % 2) for node in count(1))
    gateway.keys = [(node, gateway.add_device(node)) for node in range(1000, 1020)]
    try:
        yield gateway.start()
    finally:
        gateway.kill()


def url_of(gateway, scheme):
    return gateway.serial_url if scheme == "serial" else gateway.url(scheme)


def config_for(gateway, form, **options):
    if form != "sealed":
        return pith.Config(node=next(gateway.clear_nodes), short=form == "short", **options)
    node, key = gateway.keys.pop()
    return pith.Config(node=node, key=key, store=MemoryStore(), **options)


@pytest.mark.parametrize("scheme", ["udp", "tcp", "serial"])
@pytest.mark.parametrize("form", FORMS)
def test_both_directions_at_each_qos(gateway, form, scheme):
    config, events = config_for(gateway, form, session=pith.Session()), []
    topic = f"rooms/{config.node}/thermostat"
    with (
        Paho(gateway, f"meters/{config.node}") as paho,
        pith.Client(url_of(gateway, scheme), config, events.append) as client,
    ):
        client.subscribe(Thermostat, qos=2)
        assert wait_for(client, events, pith.Subscribed) == [pith.Subscribed(topic, 2)]
        for qos in (0, 1, 2):
            events.clear()
            for litres in range(10):
                client.publish(Meter(litres=litres), qos)
            client.flush()
            for litres in range(10, 50):
                client.collect(Meter(litres=litres, battery=litres or None), qos)
            client.flush()
            messages = [paho.next() for _ in range(50)]
            assert [json.loads(message.payload)["litres"] for message in messages] == [*range(50)]
            assert {message.qos for message in messages} == {qos}
            answered = sum(event.readings for event in of_type(events, pith.Published))
            assert answered == (50 if qos else 0)
            for target in (20.5, 21):
                paho.publish(topic, {"mode": "heat", "target": target}, qos)
            assert wait_for(client, events, pith.Received, 2) == [
                pith.Received(Thermostat(mode=ThermostatMode.HEAT, target=target), topic, qos)
                for target in (20.5, 21)
            ]
        client.unsubscribe(Thermostat)
        assert wait_for(client, events, pith.Unsubscribed) == [pith.Unsubscribed(topic, 0)]


@pytest.mark.parametrize("scheme", ["udp", "tcp"])
@pytest.mark.parametrize("form", FORMS)
def test_without_a_session_and_with_a_refusal(gateway, form, scheme):
    config = config_for(gateway, form)
    with (
        Paho(gateway, f"raw/{config.node}", qos=0) as paho,
        pith.Client(gateway.url(scheme), config) as client,
    ):
        for qos in (0, 1, 2):
            client.publish(bytes([qos, 255]), qos, f"raw/{config.node}")
            client.flush()
            assert paho.next().payload == bytes([qos, 255])
        client.publish(Meter(litres=1), 1, "no/#")
        with pytest.raises(pith.RefusedError, match="0x90"):
            client.flush()


class Tapped:
    """UDP to the gateway, which notes what is sent and may lose some."""

    link = pith.UDP

    def __init__(self, gateway, loss=0.0):
        self._inner, self._loss, self._random = transport_for(gateway.url("udp")), loss, Random(1)
        self.open, self.close, self.sent = self._inner.open, self._inner.close, []

    def send(self, data):
        self.sent.append(data)
        if self._random.random() >= self._loss:
            self._inner.send(data)

    def receive(self, timeout_s):
        data = self._inner.receive(timeout_s)
        return data if data and self._random.random() >= self._loss else b""


@pytest.mark.parametrize("form", FORMS)
def test_qos_2_through_loss(gateway, form):
    config = config_for(gateway, form, session=pith.Session(), timing=QUICK)
    with (
        Paho(gateway, f"meters/{config.node}", qos=0) as paho,
        pith.Client(Tapped(gateway, loss=0.3), config) as client,
    ):
        for litres in range(400):
            client.publish(Meter(litres=litres), 2, timeout_s=PATIENCE_S)
        client.flush()
        assert paho.take(400, "litres") == [*range(400)]


def test_a_recording_in_batches_is_small_and_whole(gateway):
    with shared("data/occupancy-training.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    config, tapped = config_for(gateway, "short"), Tapped(gateway)
    with (
        Paho(gateway, f"rooms/{config.node}/climate", qos=0) as paho,
        pith.Client(tapped, config) as client,
    ):
        for row in rows:
            names = ("temperature", "humidity", "light", "co2")
            values = dict(zip(names, map(float, row[2:6]), strict=True))
            time = datetime.fromisoformat(row[1]).replace(tzinfo=UTC)
            client.collect(RoomClimate(time=time, occupied=row[7] == "1", **values), qos=1)
        client.flush()
        got = paho.take(len(rows), "co2")
    assert got == pytest.approx([float(row[5]) for row in rows], abs=0.0501)
    size = sum(map(len, set(tapped.sent))) / len(rows)
    print(f"{size:.2f} bytes a reading")
    assert size <= 4.5


@pytest.mark.parametrize(("scheme", "form"), [("tcp", "plain"), ("udp", "sealed")])
def test_it_goes_on_after_the_gateway_is_killed(unstarted, tmp_path, scheme, form):
    key = unstarted.add_device(7) if form == "sealed" else None
    store, events = pith.FileStore(tmp_path / "counter"), []
    config = pith.Config(node=7, session=pith.Session(), key=key, store=store, timing=QUICK)
    with pith.Client(unstarted.start().url(scheme), config, events.append) as client:
        client.subscribe(Thermostat, 1)
        wait_for(client, events, pith.Subscribed)
        unstarted.kill()
        client.publish(Meter(litres=5), 2)
        with pytest.raises(TimeoutError, match="the link broke"):
            client.flush(0.2)
        with Paho(unstarted.start(), "meters/7") as paho:
            wait_for(client, events, pith.Subscribed, 2)
            assert paho.take(1, "litres") == [5]
            paho.publish("rooms/7/thermostat", {"mode": "off"}, 1)
            assert wait_for(client, events, pith.Received)[0].message.mode is ThermostatMode.OFF


def test_a_handler_may_publish(gateway):
    config, heard = config_for(gateway, "short", session=pith.Session()), []

    def on_event(event):
        if isinstance(event, pith.Received):
            heard.append(event.message.litres)
            if heard[-1] < 20:
                client.publish(Meter(litres=heard[-1] + 1), 1)

    with pith.Client(gateway.url("udp"), config, on_event) as client:
        client.subscribe(Meter, 1)
        client.publish(Meter(litres=0), 1)
        assert client.run(PATIENCE_S, lambda: len(heard) > 20)
    assert heard == [*range(21)]


def test_a_named_device_in_the_generated_folder_alone(unstarted, tmp_path):
    (tmp_path / "doors.toml").write_text(
        'name = "doors"\n[[message]]\nid = 3000\nname = "door"\ntopic = "doors/{name}"\n'
        'fields = [{ name = "open", type = "bool" }]'
    )
    unstarted.command("device", "add", "9", "--name", "hall", "--no-key")
    unstarted.start(tmp_path / "doors.toml")
    program = f"""
from pith_device import *
from pith_messages import Door
events = []
with Client("{unstarted.url("udp")}", Config(node=9, session=Session()), events.append) as client:
    client.subscribe(Door, 1)
    client.publish(Door(open=True), 1)
    client.run(20, lambda: any(isinstance(event, Received) for event in events))
assert Received(Door(open=True), "doors/{{name}}", 1) in events, events
"""
    with Paho(unstarted, "doors/#") as paho:
        # Without site packages, so that nothing but the standard library is at hand.
        out = generate(tmp_path / "doors.toml", tmp_path / "out")
        run(sys.executable, "-S", "-c", program, cwd=out)
        assert paho.next().topic == "doors/hall"


def test_the_example(gateway, tmp_path):
    example = [sys.executable, PACKAGE / "examples/room.py", gateway.url("udp")]
    environment = {**os.environ, "PYTHONPATH": str(generate(SETS, tmp_path))}
    with Paho(gateway, "rooms/900/climate") as paho:
        # A shell's background job ignores SIGINT, and would pass that on.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        room = subprocess.Popen([*example, "--node=900", "--period=0.05"], env=environment)
        try:
            assert paho.take(3, "temperature") == [19] * 3
            paho.publish("rooms/900/thermostat", {"mode": "heat", "target": 22.5}, 1)
            assert any(paho.take(1, "temperature") == [22.5] for _ in range(200))
            room.send_signal(signal.SIGINT)
            assert room.wait(PATIENCE_S) == 0
        finally:
            room.kill()

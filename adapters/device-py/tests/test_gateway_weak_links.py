"""Long, stored, announced and awaited messages, against the real gateway."""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from itertools import count
from random import Random

import pytest

import pith_device as pith
from pith_messages import Meter, Thermostat
from support import ALL_TOPICS, PACKAGE, PATIENCE_S, QUICK, Cable, Gateway, Paho, of_type, wait_for

BODY = Random(0).randbytes(50_000)


class Relay:
    """UDP on loopback, which loses a share each way. Answers go to the latest sender.

    It loses no more than two in a row, so that the gateway's backoff stays short.
    """

    def __init__(self, gateway, loss):
        self._near, self._far = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        self._near.bind(("127.0.0.1", 0))
        self._far.connect(("127.0.0.1", int(gateway.addresses["compact"].split(":")[1])))
        self.url = f"udp://127.0.0.1:{self._near.getsockname()[1]}"
        self.loss, self.bytes, self._is_open = loss, 0, True
        self._thread = threading.Thread(target=self._relay, daemon=True)
        self._thread.start()

    def _relay(self):
        random, device, lost = Random(1), None, 0
        while self._is_open:
            for end in select.select([self._near, self._far], [], [], 0.05)[0]:
                data, sender = end.recvfrom(65_536)
                self.bytes += len(data)
                device = sender if end is self._near else device
                lost = lost + 1 if lost < 2 and random.random() < self.loss else 0
                if not lost:
                    self._far.send(data) if end is self._near else self._near.sendto(data, device)

    def close(self):
        self._is_open = False
        self._thread.join()
        self._near.close()
        self._far.close()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder, cable = tmp_path_factory.mktemp("gateway"), Cable()
    gateway = Gateway(folder, f'[[compact.serial]]\npath = "{cable.gateway_end}"{ALL_TOPICS}')
    gateway.serial_url = f"serial://{cable.device_end}"
    gateway.nodes = count(1)
    gateway.keys = [(node, gateway.add_device(node)) for node in range(1000, 1008)]
    try:
        yield gateway.start()
    finally:
        gateway.kill()


def identity(gateway, form):
    return gateway.keys.pop() if form == "sealed" else (next(gateway.nodes), None)


def config_for(gateway, folder, form="short", **session):
    node, key = identity(gateway, form)
    store, session = pith.Journal(folder / f"{node}.db"), pith.Session(**session)
    return pith.Config(
        node=node, key=key, short=form == "short", session=session, store=store, timing=QUICK
    )


@pytest.mark.parametrize(
    ("form", "scheme"),
    [
        *(("plain", "lossy"), ("sealed", "lossy"), ("short", "tcp"), ("sealed", "tcp")),
        ("sealed", "serial"),
    ],
)
def test_a_long_message_goes_both_ways(gateway, tmp_path, form, scheme):
    config, events = config_for(gateway, tmp_path, form), []
    topic = f"photos/{config.node}"
    with closing(Relay(gateway, loss=0.2)) as relay, Paho(gateway, topic) as paho:
        url = {"lossy": relay.url, "tcp": gateway.url("tcp"), "serial": gateway.serial_url}[scheme]
        with pith.Client(url, config, events.append) as client:
            client.subscribe(topic, 2)
            client.publish(BODY, 2, topic, PATIENCE_S)
            assert wait_for(client, events, pith.Received) == [pith.Received(BODY, topic, 2)]
        assert paho.next().payload == BODY


def test_announce_notice_pull_and_gone(gateway, tmp_path):
    said, heard, url = [], [], gateway.url("udp")
    with (
        pith.Client(url, config_for(gateway, tmp_path, "sealed"), said.append) as camera,
        pith.Client(url, config_for(gateway, tmp_path), heard.append) as viewer,
    ):

        def both(kind, number=1):
            def has_come():
                camera.run(0)
                return len(of_type(heard, kind)) >= number

            assert any(viewer.run(0.005, has_come) for _ in range(200 * PATIENCE_S)), (said, heard)
            return of_type(heard, kind)[number - 1]

        viewer.subscribe("offers/#", 1, notify_above=100)
        both(pith.Subscribed)
        ticket = camera.announce(BODY[:5000], 1, "offers/a", validity_s=600)
        notice = both(pith.Notice)
        assert (notice.topic, notice.size) == ("offers/a", 5000)
        assert 570 < notice.validity_s <= 600
        assert camera.outcome(ticket).result == "delivered"
        for number in (1, 2):
            viewer.pull(notice)
            assert both(pith.Received, number) == pith.Received(BODY[:5000], "offers/a", 1)
        assert of_type(said, pith.Fetched) == [pith.Fetched(ticket)]
        viewer.pull(pith.Notice("offers/a", 10**9, 1, 0, None))
        assert both(pith.Gone) == pith.Gone(10**9)


@pytest.mark.parametrize("form", ["short", "sealed"])
def test_outcomes(gateway, tmp_path, form):
    config, url = config_for(gateway, tmp_path, form), gateway.url("udp")
    with pith.Client(url, config_for(gateway, tmp_path)) as absent:
        absent.subscribe(f"absent/{form}", 1)
    with Paho(gateway, f"meters/{config.node}") as paho, pith.Client(url, config) as client:
        tickets = [
            client.post(Meter(litres=1), deadline_s=60),
            client.post(Meter(litres=2), 2, deadline_s=60, confirm=True),
            client.post(BODY[:2000], 1, "nobody", deadline_s=60, confirm=True),
            client.post(b"", 1, "no/#"),
            client.post(b"", 1, f"absent/{form}", deadline_s=0.5, confirm=True),
        ]
        results = [client.outcome(ticket, PATIENCE_S).result for ticket in tickets]
        assert results == ["delivered", "delivered", "failed", "failed", "expired"]
        assert paho.take(2, "litres") == [1, 2]


@pytest.mark.parametrize("form", ["plain", "sealed"])
def test_a_late_repeat_shortens_the_expiry(gateway, tmp_path, form):
    (node, key), skipped = identity(gateway, form), []
    journal = pith.Journal(tmp_path / "db", clock=lambda: time.time() + sum(skipped))
    config = pith.Config(node=node, key=key, store=journal, timing=QUICK)
    pith.Device(config, pith.UDP, print).post(Meter(litres=1), deadline_s=600)
    pith.Device(config, pith.UDP, lambda lost: None).poll(0)
    skipped.append(500)
    with Paho(gateway, f"meters/{node}") as paho, pith.Client(gateway.url("udp"), config) as client:
        client.flush()
        assert 70 < paho.next().properties.MessageExpiryInterval <= 100


def test_a_deadline_passes_with_no_gateway():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{refusing.getsockname()[1]}"
        with pith.Client(url, pith.Config(node=7, store=pith.Journal(None))) as client:
            outcome = client.outcome(client.post(Meter(litres=1), deadline_s=0.05), PATIENCE_S)
    assert (outcome.result, outcome.reason) == ("expired", "it was never sent")


@pytest.mark.parametrize("form", ["short", "sealed"])
def test_a_sleeper_gets_the_latest_command_when_it_wakes(gateway, tmp_path, form):
    config, events = config_for(gateway, tmp_path, form, sleeps=True, keep_alive_s=0), []
    with (
        closing(Relay(gateway, loss=0)) as relay,
        Paho(gateway, "unused") as paho,
        pith.Client(relay.url, config, events.append) as client,
    ):
        client.subscribe(Thermostat, 1, latest=True)
        client.sync(PATIENCE_S)
        asleep_at = relay.bytes
        for target in (18, 19, 20):
            paho.publish(f"rooms/{config.node}/thermostat", {"mode": "heat", "target": target}, 1)
        assert relay.bytes == asleep_at
        client.post(Meter(litres=1))
        client.sync(PATIENCE_S)
        assert [event.message.target for event in of_type(events, pith.Received)] == [20]


ECHO = """
import sys
import pith_device as pith

url, path, node, key, total = sys.argv[1:]
journal, total = pith.Journal(path), int(total)
config = pith.Config(
    node=int(node), key=bytes.fromhex(key) or None, store=journal, session=pith.Session(),
    timing=pith.Timing(first_retry_s=0.02, max_retry_s=0.1),
)
with pith.Client(url, config, lambda event: print(type(event).__name__, flush=True)) as client:
    client.subscribe(f"echo/{node}", 2)
    for index in range(len(journal.pending()) + len(journal.outcomes()), total):
        client.post(bytes([index]) * (1500 if index % 20 == 10 else 1), 2, f"echo/{node}")
    client.run(until=lambda: len(journal.history()) >= total)
"""


@pytest.mark.parametrize("form", ["plain", "sealed"])
def test_a_killed_device_loses_and_doubles_nothing_either_way(gateway, tmp_path, form):
    (node, key), total, random = identity(gateway, form), 60, Random(2)
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE / "src")}
    with closing(Relay(gateway, loss=0.15)) as relay, Paho(gateway, f"echo/{node}") as paho:
        arguments = relay.url, tmp_path / "db", str(node), (key or b"").hex(), str(total)
        for is_last in [False] * 5 + [True]:
            relay.loss *= not is_last
            command = [sys.executable, "-c", ECHO, *arguments]
            with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as device:
                watchdog = threading.Timer(PATIENCE_S, device.kill)
                watchdog.start()
                for _ in range(10**6 if is_last else random.randrange(5, 25)):
                    if not device.stdout.readline():
                        break
                if not is_last:
                    device.kill()
                assert device.wait() == (0 if is_last else -9)
                watchdog.cancel()
        paho.client.publish(f"echo/{node}", b"\xff", 2)
        assert [paho.next().payload[0] for _ in range(total + 1)] == [*range(total), 255]
    with closing(pith.Journal(tmp_path / "db")) as journal:
        assert [stored.payload[0] for stored in journal.history()] == [*range(total)]
        assert [outcome.result for outcome in journal.outcomes()] == ["delivered"] * total

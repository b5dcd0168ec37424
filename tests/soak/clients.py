"""Clients of every protocol that come and go, and the book that they keep of their messages.

Their sleeps are part of the load: they set its rate, and how long a client stays away.
"""

import base64
import contextlib
import itertools
import json
import random
import socket
import threading
import time
import urllib.request
from collections import Counter, defaultdict

from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from pith_device import Client, Config, Received, Session

PATIENCE_S = 120
# So much that the log, and the journals behind it, turn over several times in half an hour.
BULK_BYTES = 48_000
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Site:
    """The gateway's addresses, and what has been sent to it and has come back."""

    def __init__(self, addresses):
        self.addresses = addresses
        self.numbers = itertools.count()
        # The topic of each number, which ends in the QoS.
        self.sent = {}
        self.received = defaultdict(Counter)
        self.bad_inputs = Counter()
        self.visits = Counter()
        self.closing = threading.Event()

    def message(self, topic, padding=30):
        number = next(self.numbers)
        self.sent[number] = topic
        filler = base64.b64encode(random.randbytes(padding)).decode()
        return json.dumps({"n": number, "filler": filler}).encode()

    def http(self, path, body=None, method=None):
        url = "http://{}:{}{}".format(*self.addresses["http"], path)
        with HTTP.open(
            urllib.request.Request(url, body, method=method), None, PATIENCE_S
        ) as answer:
            return answer.read()

    def device(self, scheme, config, on_event=None):
        url = "{}://{}:{}".format(scheme, *self.addresses["compact"])
        return Client(url, config, on_event or (lambda event: None))


def session_expiry(seconds):
    properties = Properties(PacketTypes.CONNECT)
    properties.SessionExpiryInterval = seconds
    return properties


def pump(client, is_done):
    deadline = time.monotonic() + PATIENCE_S
    while not is_done():
        assert client.loop(0.5) == mqtt.MQTT_ERR_SUCCESS, "the connection was lost"
        assert time.monotonic() < deadline, "the gateway does not answer"


def stay(client, seconds):
    end = time.monotonic() + seconds
    pump(client, lambda: time.monotonic() > end)


def mqtt_publisher(site):
    """Always under a new name and with a new filter. It leaves without a word half of the time."""
    name, version = (
        f"visitor-{random.getrandbits(64)}",
        random.choice([mqtt.MQTTv311, mqtt.MQTTv5]),
    )
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, name, protocol=version)
    options = {"properties": session_expiry(5)} if version == mqtt.MQTTv5 else {}
    client.connect(*site.addresses["mqtt"], **options)
    client.subscribe(f"$where/n = {random.getrandbits(60)}/{name}/#", 1)
    for qos in [0, 0, 1, 2, 1, 2]:
        topic, padding = (
            (f"bulk/{name}/1", BULK_BYTES) if qos == 1 else (f"small/{name}/{qos}", 30)
        )
        pump(
            client,
            client.publish(topic, site.message(topic, padding), qos).is_published,
        )
    if random.random() < 0.5:
        client.disconnect()
    else:
        client.socket().close()
    time.sleep(0.25)


def device_publisher(site, scheme):
    """The gateway remembers every node that it has heard, so their numbers come round again."""
    node = 100 + 2 * (site.visits[f"{scheme} publisher"] % 100) + (scheme == "tcp")
    config = Config(
        node=node, session=Session(keep_alive_s=30), short=random.random() < 0.5
    )
    with site.device(scheme, config) as client:
        for kind, qos, padding in [
            ("small", 1, 30),
            ("small", 2, 30),
            ("bulk", 2, 3000),
        ]:
            topic = f"{kind}/{scheme}/{qos}"
            client.publish(site.message(topic, padding), qos=qos, topic=topic)
        client.flush(PATIENCE_S)
    time.sleep(1)


def rest_publisher(site):
    passing = json.loads(site.http("/v1/subscriptions", b'{"topic": "small/#"}'))
    for qos in [1, 2]:
        topic = f"small/rest/{qos}"
        site.http(f"/v1/topics/{topic}?qos={qos}&retain=true", site.message(topic))
    site.http(f"/v1/subscriptions/{passing['id']}", method="DELETE")
    time.sleep(1)


def offender(site):
    """Each of these counts as one refusal."""
    datagrams = [
        ("crc", "00190001000700050084b8c9a7059c24a715a421ad3801dcb1"),
        ("length", "00190001000700050084b8c9a6059c24a715a421ad38"),
        ("unknown_message", "0019000100070f9d0084b8c9a6059c24a715a421ad380113f1"),
    ]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        for reason, frame in datagrams:
            udp.sendto(bytes.fromhex(frame), site.addresses["compact"])
            site.bad_inputs[reason] += 1
    connect = b"\x10\x0c\0\x04MQTT\x04\x02\0\x3c\0\0"
    streams = [
        ("length", "compact", b"\0\x01" + random.randbytes(40)),
        ("malformed", "mqtt", connect + b"\x36\x05\0\x01t\0\x01"),
        ("schema", "mqtt", connect + b"\x30\x13\0\x0frooms/7/climate{}\xe0\0"),
        ("malformed", "http", b"\0" + random.randbytes(40) + b"\r\n\r\n"),
    ]
    for reason, listener, data in streams:
        with socket.create_connection(site.addresses[listener], PATIENCE_S) as stream:
            stream.sendall(data)
            with contextlib.suppress(ConnectionResetError):
                while stream.recv(4096):
                    pass
        site.bad_inputs[reason] += 1
    time.sleep(1)


class Subscriber:
    """It has subscribed once it is made. Each call of `visit` reads for a while."""

    # It is owed the topics that start so, from this QoS up, and QoS 2 only once if `is_exact`.
    prefix, least_qos, is_exact = "", 1, True

    def __init__(self, site, name):
        self.site, self.name = site, name
        self.received = site.received[name]

    def take(self, payload):
        self.received[json.loads(payload)["n"]] += 1

    def owed(self):
        sent = self.site.sent.copy().items()
        return {
            n
            for n, it in sent
            if it.startswith(self.prefix) and int(it[-1]) >= self.least_qos
        }

    def is_served(self):
        return self.site.closing.is_set() and self.owed() <= self.received.keys()


class SteadyMqtt(Subscriber):
    least_qos = 0

    def __init__(self, site, name):
        super().__init__(site, name)
        self.client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, name, protocol=mqtt.MQTTv5
        )
        self.client.on_message = lambda client, data, message: self.take(
            message.payload
        )
        self.connect()
        granted = []
        self.client.on_subscribe = lambda *answer: granted.append(answer)
        self.client.subscribe("$where/n >= 0/#", 2)
        pump(self.client, lambda: granted)

    def connect(self):
        address, properties = self.site.addresses["mqtt"], session_expiry(3600)
        self.client.connect(*address, clean_start=False, properties=properties)

    def visit(self):
        stay(self.client, 1)


class ReturningMqtt(SteadyMqtt):
    least_qos = 1

    def visit(self):
        stay(self.client, random.uniform(1, 4))
        self.client.socket().close()
        time.sleep(random.uniform(0, 2))
        self.client.reconnect()


class ReturningDevice(Subscriber):
    # Each visit is a boot, which forgets what has come.
    prefix, is_exact = "small/rest/", False

    def __init__(self, site, name, node):
        super().__init__(site, name)
        self.config = Config(
            node=node, session=Session(keep_alive_s=30, clean_start=False)
        )
        self.visit()

    def visit(self):
        with self.site.device(self.name.split()[0], self.config, self.hear) as client:
            client.subscribe("small/rest/#", qos=1)
            client.flush(PATIENCE_S)
            client.run(random.uniform(1, 4))
        time.sleep(random.uniform(0, 2))

    def hear(self, event):
        if isinstance(event, Received):
            self.take(event.message)


class Poller(Subscriber):
    prefix = "small/"

    def __init__(self, site, name):
        super().__init__(site, name)
        made = json.loads(site.http("/v1/subscriptions", b'{"topic": "small/#"}'))
        self.path, self.cursor = (
            f"/v1/subscriptions/{made['id']}/messages?limit=1000",
            "",
        )

    def visit(self):
        answer = json.loads(self.site.http(self.path + self.cursor))
        self.received.update(message["payload"]["n"] for message in answer["messages"])
        self.cursor = f"&cursor={answer['next']}"
        time.sleep(2)

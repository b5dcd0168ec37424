"""A device whose gateway is played by hand, in virtual time."""

from random import Random

import pith_device as pith
from pith_device.forms import read_unsealed, write_plain
from pith_device.frames import Frame, Type, control
from pith_device.framing import split_datagram
from pith_messages import Meter
from support import MemoryStore

READING = Meter(litres=1)


class Bench:
    def __init__(self, link=pith.UDP, **config):
        self.sent, self.now = [], 0.0
        config = pith.Config(node=7, **{"store": MemoryStore(100), **config})
        self.device = pith.Device(config, link, self.sent.append, Random(0))

    def poll(self, now=None):
        self.now = self.now if now is None else now
        self.sent.clear()
        self.events = self.device.poll(self.now)
        return [read_unsealed(frame) for data in self.sent for frame in split_datagram(data)]

    def wake(self):
        return self.poll(self.device.wake_at)

    def hear(self, *frames):
        return self.device.receive(self.now, b"".join(map(write_plain, frames)))

    def answer(self, kind, seq, body=b""):
        return self.hear(control(kind, seq, 7, body))

    def publish(self, qos):
        return self.device.publish(self.now, READING, qos)

    def connect(self, flags=2):
        """Gives the CONNECT."""
        (connect,) = self.poll()
        events = self.answer(Type.CONNACK, connect.seq, bytes([0, flags]))
        assert events == [pith.Connected(bool(flags & 1))]
        return connect


def connected(link=pith.UDP, **session):
    """A device that takes commands, so that a subscription needs no second CONNECT."""
    bench = Bench(link, session=pith.Session(**session), messages=[Meter])
    bench.connect()
    return bench


def command(seq, qos, body=b"x"):
    return Frame(seq, 7, 0, qos, body, "t")

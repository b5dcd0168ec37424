"""What only the Python library has: its file, its sockets and its exceptions."""

import socket
from contextlib import closing

import pith_device as pith
import pytest
from peer import KEY, Peer
from pith_messages import Interval
from support import MemoryStore

PEER = Peer(KEY)


class Script:
    link = pith.UDP

    def __init__(self, *answers):
        self._answers, self.sent, self.is_open = [*answers], [], False
        self.send = self.sent.append

    def open(self, timeout_s):
        self.is_open = True

    def close(self):
        self.is_open = False

    def receive(self, timeout_s):
        return self._answers.pop(0)


@pytest.fixture(params=[pith.FileStore, pith.Journal])
def config(request, tmp_path):
    with closing(request.param(tmp_path / "state.db")) as store:
        yield pith.Config(node=7, key=KEY, store=store, messages=[Interval])


def test_a_command_whose_handler_raises_comes_again(config):
    first, taken = Script(PEER.command(0)), []
    with pytest.raises(ZeroDivisionError):
        pith.wake(first, config, None, lambda _: 1 / 0)
    assert (len(first.sent), first.is_open) == (1, False)
    for counter in (1, 2):
        pith.wake(Script(PEER.command(counter, number=0)), config, None, taken.append)
    assert [event.message for event in taken] == [Interval(minutes=15)]


def test_a_device_stops_before_it_reuses_the_counter_of_a_wake(config):
    device = pith.Device(config, pith.UDP, lambda _: None)
    pith.wake(Script(PEER.puback(0)), config)
    with pytest.raises(pith.StoreError, match="make a new device"):
        device.publish(0, b"x", topic="t")


def test_a_closed_port_leaves_the_reading_unanswered(config):
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        # It keeps the port, and takes datagrams from nobody but itself.
        holder.bind(("127.0.0.1", 0))
        holder.connect(holder.getsockname())
        url = f"udp://127.0.0.1:{holder.getsockname()[1]}"
        report = pith.wake(
            url, config, b"x", topic="t", waking=pith.Waking(listen_s=0.01)
        )
    assert (report.outcome, config.store.load_counter()) == ("unanswered", 1)
    assert (
        pith.wake_again(Script(PEER.puback(0)), config, report.frame).outcome
        == "accepted"
    )


def test_mistakes_are_named(config):
    with pytest.raises(ValueError, match="need a topic"):
        pith.wake(Script(), config, b"x")
    with pytest.raises(ValueError, match="WakeStore"):
        pith.wake(Script(), pith.Config(node=7, key=KEY, store=MemoryStore()))
    with pytest.raises(ValueError, match="node 0"):
        pith.wake(Script(), pith.Config(node=0))
    assert config.store.load_counter() is None

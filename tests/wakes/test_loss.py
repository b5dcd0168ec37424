"""Seeded runs on a link that loses, doubles and delays, with power cuts and failing writes."""

from collections import Counter
from contextlib import suppress
from random import Random

import pith_device as pith
import pytest
from board import FIX, Board, PowerCut, Reading, state
from libraries import Failure
from peer import KEY, Peer
from pith_messages import Fix

WAKES, COMMANDS = 300, 60


class Model:
    """The gateway, as the specification has it."""

    def __init__(self, peer):
        self._peer = peer
        self.waiting, self.ended, self.readings = [], [], Counter()
        self._frames, self._highest, self._number = {}, None, None

    def note(self, frame):
        """Sees every frame that is sent, also one that is then lost."""
        counter = self._peer.read(frame).counter
        if counter is not None:
            assert self._frames.setdefault(counter, [frame, False])[0] == frame, (
                "a counter is reused"
            )

    def take(self, frame):
        uplink, peer = self._peer.read(frame), self._peer
        counter = uplink.counter
        if counter is None:
            return self._end(uplink.receipt)
        was_spent, self._frames[counter][1] = self._frames[counter][1], True
        if was_spent:
            return peer.puback(counter, 1)
        if uplink.id:
            self.readings[uplink.payload] += 1
        if self._highest is not None and (counter - self._highest) & peer.mask > 0x7FFF:
            return peer.puback(counter, 1)
        self._highest = counter
        self._end(uplink.receipt)
        if not self.waiting:
            return peer.puback(counter)
        self._number = counter if self._number is None else self._number
        return peer.command(
            counter, self._number, self.waiting[0], len(self.waiting) > 1
        )

    def _end(self, receipt):
        if receipt and receipt[0] == self._number:
            self.ended.append((self.waiting.pop(0), receipt[1]))
            self._number = None


class RoughBoard(Board):
    """Its application stores a command's effect in the same write as the state."""

    def start(self, model, random):
        self._model, self._random = model, random
        self._up, self._down, self.unsaved, self.effects = [], [], [], []
        self.trouble, self.cuts = 1.0, 0

    def _happens(self, chance):
        return self._random.random() < chance * self.trouble

    def _maybe_cut(self):
        if self._happens(0.03):
            self.cuts += 1
            raise PowerCut

    def _launch(self, way, frame):
        for _ in range(0 if self._happens(0.25) else 1 + self._happens(0.15)):
            way.append(
                (
                    self.now_ms + self._happens(0.2) * self._random.randrange(30_000),
                    frame,
                )
            )

    def _arrived(self, way):
        due = [it for it in way if it[0] <= self.now_ms]
        if due:
            way.remove(first := self._random.choice(due))
            return first[1]
        return b""

    def save(self, new_state):
        self._maybe_cut()
        if self._happens(0.02):
            return False
        self.flash, self.effects, self.unsaved = (
            new_state,
            self.effects + self.unsaved,
            [],
        )
        self._maybe_cut()
        return True

    def send(self, datagram):
        self._maybe_cut()
        self._model.note(datagram)
        self._launch(self._up, datagram)
        while frame := self._arrived(self._up):
            if answer := self._model.take(frame):
                self._launch(self._down, answer)

    def listen(self, timeout_ms):
        assert not self.unsaved, (
            "the device listens with a command that it has not stored"
        )
        self._maybe_cut()
        answer = self._arrived(self._down)
        self.now_ms += 1 if answer else timeout_ms
        return answer

    def on_command(self, message_id, topic, payload):
        minutes = int.from_bytes(payload)
        self.unsaved.append(minutes)
        self._maybe_cut()
        return minutes % 5 != 0


def fix(index):
    fields = {"lat": 1, "lon": 2, "speed": 3, "battery": 4, "moving": True}
    return Reading(FIX, pith.encode(Fix(altitude=index, **fields)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("one_uplink", [False, True], ids=["repeats", "one uplink"])
@pytest.mark.parametrize("key", [KEY, None], ids=["sealed", "short"])
def test_each_command_takes_effect_once_and_in_order(library, key, one_uplink, seed):
    random, model = Random(seed), Model(Peer(key))
    # The low half of the counter wraps during the run.
    board = RoughBoard(key, flash=state(65_400), one_uplink=one_uplink)
    board.start(model, random)
    publish_at = Counter(random.choices(range(WAKES), k=COMMANDS))
    commands, accepted, unanswered = iter(range(COMMANDS)), [], []
    for index in range(WAKES):
        model.waiting += [next(commands) for _ in range(publish_at[index])]
        board.now_ms, board.unsaved = board.now_ms + 5000, []
        with suppress(PowerCut, Failure):
            is_again = unanswered and random.random() < 0.5
            reading, frame = unanswered.pop(0) if is_again else (fix(index), None)
            report = (
                library.again(board, frame) if frame else library.wake(board, reading)
            )
            if report.outcome == "accepted":
                accepted.append(reading.payload)
            else:
                unanswered.append((reading, report.frame))
    board.trouble, board.unsaved = 0, []
    for _ in range(COMMANDS + 1):
        library.wake(board)
    assert board.effects == [*range(COMMANDS)]
    assert model.ended == [(minutes, minutes % 5 == 0) for minutes in range(COMMANDS)]
    assert set(accepted) <= set(model.readings) and set(model.readings.values()) == {1}
    assert board.cuts > 20 and len(accepted) > 50

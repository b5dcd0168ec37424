"""The specification's vectors, and frames that a device must drop."""

import json

import pytest
from board import DUE, HAS_TAKEN, REFUSED, Board, Reading, state
from peer import KEY, Peer
from support import REPOSITORY

ALL_VECTORS = json.loads((REPOSITORY / "adapters/vectors.json").read_text())
VECTORS, MASTER = ALL_VECTORS["wakes"], bytes.fromhex(ALL_VECTORS["master_key"])
pytestmark = pytest.mark.parametrize("form", ["sealed", "short"])


def each(vectors):
    return pytest.mark.parametrize("vector", vectors, ids=lambda vector: vector["name"])


def board_for(form, vector, flash, **options):
    return Board(MASTER if form == "sealed" else None, vector["node"], flash, **options)


# Neither library puts a batch into a wake, and padding has a test of its own.
@each([it for it in VECTORS["wakes"] if not it["batch"] and it["name"] != "padded"])
def test_a_wake(library, form, vector):
    flags = (
        0
        if vector["receipt"] is None
        else HAS_TAKEN | DUE | REFUSED * vector["refused"]
    )
    board = board_for(
        form, vector, state(vector["counter"], vector["receipt"] or 0, flags)
    )
    payload = bytes.fromhex(vector["payload"])
    reading = Reading(vector["id"], payload, vector["qos"], vector["topic"])
    library.wake(board, reading if payload else None)
    assert board.all("send")[0].hex() == vector[form]


@each(VECTORS["commands"])
def test_a_command(library, form, vector):
    answers = [bytes.fromhex(vector[form])]
    board = board_for(
        form, vector, state(vector["counter"]), answers=answers, one_uplink=True
    )
    report = library.wake(board)
    assert (report.outcome, report.commands, report.more) == (
        "accepted",
        1,
        vector["more"],
    )
    is_known = vector["id"] != 2047
    taken = (vector["id"], vector["topic"], bytes.fromhex(vector["payload"]))
    assert board.all("command") == [taken] * is_known
    flags = HAS_TAKEN | DUE | REFUSED * (not is_known)
    assert board.flash == state(vector["counter"] + 1, vector["number"], flags)


@each(VECTORS["pubacks"])
def test_a_puback(library, form, vector):
    answers = [bytes.fromhex(vector[form])]
    board = board_for(
        form, vector, state(vector["counter"]), answers=answers, one_uplink=True
    )
    report = library.wake(board)
    expected = {
        0: ("accepted", 0, False),
        1: ("accepted", 0, True),
        0x99: ("refused", 0x99, False),
    }
    assert (report.outcome, report.code, report.more) == expected[vector["code"]]


@each(VECTORS["receipts"])
def test_a_receipt(library, form, vector):
    board = board_for(
        form, vector, state(vector["counter"]), accepts=not vector["code"]
    )
    board.answers = [Peer(board.key, board.node).command(vector["counter"])]
    library.wake(board)
    assert board.all("send")[1].hex() == vector[form]


def test_no_damaged_or_foreign_frame_is_an_answer(library, form):
    key = KEY if form == "sealed" else None
    peer = Peer(key)
    frames = [
        Peer(key, node=8).command(5),
        peer.puback(4),
        peer.puback(6),
        peer.command(6),
    ]
    frames += [Peer(None if key else KEY).command(5), Peer(bytes(16)).command(5)]
    if key:
        frames.append(peer.command(5, number=6))
    for sound in (peer.command(5), peer.puback(5, 1)):
        frames += [sound[:size] for size in range(1, len(sound))] + [sound + b"\0"]
        for bit in range(8 * len(sound)):
            frames.append((int.from_bytes(sound) ^ 1 << bit).to_bytes(len(sound)))
    for frame in frames:
        board = Board(key, flash=state(5), answers=[frame], tries=1)
        assert library.wake(board).outcome == "unanswered", frame.hex()
        assert board.steps == "save send listen listen"


def test_an_answer_behind_another_frame_in_its_datagram(library, form):
    key = KEY if form == "sealed" else None
    other, own = Peer(key, node=8).command(0), Peer(key).puback(0)
    board = Board(key, answers=[bytes([0xFF, len(other)]) + other + own])
    assert library.wake(board).outcome == "accepted"

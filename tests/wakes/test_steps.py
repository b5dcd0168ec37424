"""What a wake writes, sends and waits for, against scripted answers."""

import pytest
from board import DUE, FIX, HAS_TAKEN, INTERVAL, Board, Reading, state
from libraries import Failure
from peer import KEY, Peer, Uplink

READING = Reading(FIX, bytes.fromhex("6cab9ba4e39a6111155180"))


@pytest.fixture(params=[KEY, None], ids=["sealed", "short"])
def peer(request):
    return Peer(request.param)


def uplinks(peer, board):
    return [peer.read(frame) for frame in board.all("send")]


def test_a_wake_is_one_write_and_ends_with_its_answer(library, peer):
    board = Board(peer.key, flash=state(300), answers=[peer.puback(300)])
    report = library.wake(board, READING)
    assert (report.outcome, report.more, report.frame) == ("accepted", False, b"")
    assert (board.steps, board.flash) == ("save send listen", state(301))


def test_a_command_costs_one_more_write_before_its_receipt(library, peer):
    board = Board(peer.key, flash=state(16_383), answers=[peer.command(16_383)])
    assert library.wake(board, READING).commands == 1
    assert board.steps == "save send listen command save send"
    assert board.all("command") == [(INTERVAL, "", b"\0\x0f")]
    assert [len(frame) for frame in board.all("send")] == (
        [24, 14] if peer.key else [18, 8]
    )


def test_a_repeat_is_the_same_bytes_and_can_be_sent_in_a_later_wake(library, peer):
    board = Board(peer.key, tries=4, listen_ms=250)
    report = library.wake(board, READING)
    assert (report.outcome, board.all("send")) == ("unanswered", [report.frame] * 4)
    assert board.all("listen") == [250] * 4
    board = Board(peer.key, flash=state(2000), answers=[peer.puback(0, 0x97)])
    deferred = library.again(board, report.frame)
    assert (deferred.outcome, deferred.code, deferred.frame) == (
        "deferred",
        0x97,
        report.frame,
    )
    assert board.log == [("send", report.frame), ("listen", 1000)]


def test_a_frame_whose_counter_is_not_stored_is_not_sent_again(library):
    frame = library.wake(Board(KEY, flash=state(5)), READING).frame
    for board, given in [
        (Board(KEY, flash=state(5)), frame),
        (Board(KEY, node=8, flash=state(6)), frame),
        (Board(None, flash=state(6)), frame),
        (Board(KEY, flash=state(6)), frame[:2]),
    ]:
        with pytest.raises(Failure, match="misuse"):
            library.again(board, given)
        assert board.log == []


def test_qos_0_is_sent_once(library, peer):
    board = Board(peer.key)
    assert (
        library.wake(board, Reading(FIX, READING.payload, qos=0)).outcome
        == "unanswered"
    )
    assert board.steps == "save send listen"


def test_other_frames_do_not_make_a_try_longer(library, peer):
    board = Board(peer.key, answers=[Peer(peer.key, node=8).puback(0)] * 100, tries=1)
    library.wake(board, READING)
    assert board.all("listen") == [*range(1000, 0, -125)]


def test_an_echo_of_the_wake_is_no_answer(library, peer):
    board = Board(peer.key, answers=[library.wake(Board(peer.key), READING).frame])
    assert library.wake(board, READING).outcome == "unanswered"
    assert board.all("save") == [state(1)]


def test_each_further_command_rides_on_the_receipt_for_the_last(library, peer):
    answers = [peer.command(n, minutes=n, more=n < 2) for n in range(3)]
    board = Board(peer.key, answers=answers)
    assert library.wake(board, READING).commands == 3
    assert board.steps == "save send listen command " * 3 + "save send"
    assert uplinks(peer, board)[1:] == [
        Uplink(1, (0, False)),
        Uplink(2, (1, False)),
        Uplink(None, (2, False)),
    ]


def test_a_wake_takes_at_most_17_commands(library, peer):
    board = Board(peer.key, answers=[peer.command(n, more=True) for n in range(30)])
    report = library.wake(board, READING)
    assert (report.commands, report.more) == (17, True)
    assert uplinks(peer, board)[-1] == Uplink(None, (16, False))


def test_a_device_that_is_told_to_ask_does_so_once_and_pads_if_unsealed(library, peer):
    board = Board(
        peer.key, answers=[peer.puback(n, 1) for n in range(5)], max_frame=121
    )
    assert library.wake(board, READING).more
    assert [len(frame) for frame in board.all("send")[1:]] == [12 if peer.key else 41]


@pytest.mark.parametrize(("code", "asks"), [(0x99, 1), (0x87, 1), (0x91, 0), (0x97, 0)])
def test_a_refused_reading_does_not_keep_the_commands_away(library, peer, code, asks):
    board = Board(peer.key, answers=[peer.puback(n, code) for n in range(5)])
    assert library.wake(board, READING).code == code
    assert uplinks(peer, board)[1:] == [Uplink(1)] * asks


def test_a_copy_is_answered_as_before_and_not_handed_over(library, peer):
    board = Board(peer.key, answers=[peer.command(0)], accepts=False)
    library.wake(board)
    board.answers, board.accepts = [peer.command(1, number=0)], True
    assert library.wake(board).commands == 0
    assert [uplink.receipt for uplink in uplinks(peer, board)] == [None] + [
        (0, True)
    ] * 3


def test_with_one_uplink_the_next_wake_has_the_receipt(library, peer):
    board = Board(peer.key, answers=[peer.command(0, more=True)], one_uplink=True)
    assert library.wake(board, READING).more
    library.wake(board, READING)
    library.wake(board, READING)
    assert [uplink.receipt for uplink in uplinks(peer, board)] == [
        None,
        (0, False),
        None,
    ]


def test_a_held_back_command_is_stored_before_the_listening_goes_on(library, peer):
    answers = [peer.command(976), peer.command(977), peer.puback(2000)]
    board = Board(peer.key, flash=state(2000), answers=answers)
    assert library.wake(board, READING).outcome == "accepted"
    assert board.steps == "save send listen listen command save listen send"
    assert board.flash == state(2001, 977, HAS_TAKEN | DUE)


def test_a_held_back_command_does_not_undo_a_later_one(library, peer):
    answers = [peer.command(65_535), peer.puback(65_537)]
    board = Board(
        peer.key, flash=state(65_537, 65_536 & peer.mask, HAS_TAKEN), answers=answers
    )
    assert library.wake(board, READING).commands == 0


def test_without_a_handler_the_command_goes_on_waiting(library, peer):
    board = Board(peer.key, answers=[peer.command(0)], takes_commands=False)
    report = library.wake(board, READING)
    assert (report.outcome, report.more, board.steps) == (
        "accepted",
        True,
        "save send listen",
    )


@pytest.mark.parametrize("more", [False, True])
@pytest.mark.parametrize(
    ("writes", "steps"), [(0, ""), (1, "save send listen command")]
)
def test_nothing_is_sent_after_a_failed_write(library, peer, writes, steps, more):
    board = Board(peer.key, answers=[peer.command(0, more=more)], writes_left=writes)
    with pytest.raises(Failure, match="storage"):
        library.wake(board, READING)
    assert board.steps == steps


def test_a_reading_that_fills_the_link_goes_without_the_receipt(library, peer):
    size, flash = 23 if peer.key else 18, state(9, 8, HAS_TAKEN | DUE)
    board = Board(peer.key, flash=flash, max_frame=size, tries=1)
    library.wake(board, READING)
    library.wake(board)
    assert [uplink.receipt for uplink in uplinks(peer, board)] == [None, (8, False)]
    for smaller in range(1, size):
        board = Board(peer.key, flash=flash, max_frame=smaller)
        with pytest.raises(Failure, match="too long"):
            library.wake(board, READING)
        assert board.log == []


def test_an_unsealed_wake_and_its_command_fit_11_bytes(library):
    peer = Peer(None)
    board = Board(answers=[peer.puback(0, 1), peer.command(1)], max_frame=11)
    assert library.wake(board).commands == 1
    assert uplinks(peer, board)[-1] == Uplink(None, (1, False))


def test_the_last_counter_is_never_used(library):
    last, peer = 0xFFFF_FFFF, Peer(KEY)
    board = Board(
        KEY, flash=state(last - 1), answers=[peer.command(last - 1, more=True)]
    )
    library.wake(board, READING)
    with pytest.raises(Failure, match="misuse"):
        library.wake(board, READING)
    assert [uplink.counter for uplink in uplinks(peer, board)] == [last - 1, None]


def test_qos_2_is_refused(library, peer):
    with pytest.raises(Failure, match="misuse"):
        library.wake(Board(peer.key), Reading(FIX, READING.payload, qos=2))

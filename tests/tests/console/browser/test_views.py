import binascii
import json
import re
import shlex
import socket
import struct

import pytest
from playwright.sync_api import expect

# 2015-02-04T17:51:00Z, 23.18 °C, 27.27 %, 426 lx, 721.3 ppm, occupied
CLIMATE = bytes.fromhex("84b8c9a605 9c24 a715 a421 ad38 01")


def frame(node, seq, message, payload):
    head = struct.pack(">4HB", 11 + len(payload), seq, node, message << 2, 0) + payload
    return head + struct.pack(">H", binascii.crc_hqx(head, 0xFFFF))


def climate(co2):
    reading = {"temperature": 21, "humidity": 40, "light": 3, "occupied": True}
    return json.dumps({"time": "2026-01-01T12:00:00Z", "co2": co2, **reading})


def test_overview_devices_and_rejects(gateway, page):
    page.goto("/")
    expect(page.get_by_text("once a device has sent")).to_be_visible()
    for seq in (1, 2, 5):
        gateway.send_datagram(frame(7, seq, 1, CLIMATE))
    gateway.send_datagram(frame(7, 6, 1, b"\x00\x09"))
    expect(page.locator(".tile", has_text="Published")).to_contain_text("3 in all")
    # Three frames of 25 bytes and one of 13, against three packets of 127.
    expect(page.locator(".bar b")).to_have_text(["88 B", "381 B"])
    expect(page.locator(".savings .figure")).to_have_text("77%fewer bytes")
    expect(page.locator(".chart .line")).to_have_count(3)
    page.get_by_label("Log level").select_option("debug")
    expect(page.locator("output")).to_have_text("The log level is debug.")
    assert page.request.get("/v1/log").json() == {"level": "debug"}
    page.get_by_role("button", name="Reload").click()
    expect(page.locator("output")).to_have_text("Reloaded.")
    assert gateway.logged("reloaded")

    page.get_by_role("link", name="Devices").click()
    cells = [
        "Node 7",
        "online",
        re.compile("just now|ago"),
        "4",
        "2",
        "0",
        "1",
        "WatchRejects",
    ]
    expect(page.locator("td")).to_have_text(cells)
    page.locator("td").get_by_role("link", name="Rejects").click()
    expect(page.locator(".detail")).to_contain_text("humidity")
    expect(page.locator(".frame code").nth(2)).to_have_text("00 07")
    expect(page.locator(".parts li").nth(3)).to_contain_text(
        "message 1 (room_climate), QoS 0"
    )

    gateway.process.kill()
    expect(page.get_by_role("alert")).to_have_text("The gateway does not answer.")


def test_the_filter_box_points_at_a_mistake_and_gives_the_command(gateway, page):
    client = gateway.client("rooms")
    page.goto("/#/live")
    page.get_by_label("Topic").fill("rooms/+/climate")
    page.get_by_label("Where").fill("$topic != '😀' and co3 > 1")
    expect(page.locator(".mistake mark")).to_have_text("co3")
    expect(page.locator(".mistake")).to_contain_text("did you mean co2?")
    expect(page.get_by_label("Where")).to_have_attribute("aria-invalid", "true")

    page.get_by_label("Where").fill("co2 > 1000 and $topic != 'a/b'")
    expect(page.locator(".shell code")).to_contain_text("1000")
    assert shlex.split(page.locator(".shell code").inner_text()) == [
        *[
            "mosquitto_sub",
            "-h",
            "127.0.0.1",
            "-p",
            str(gateway.port("mqtt")),
            "-v",
            "-t",
        ],
        "$where/co2 > 1000 and $topic != 'a%2Fb'/rooms/+/climate",
    ]
    expect(page.get_by_text("Waiting for a message")).to_be_visible()
    client.publish("rooms/1/climate", climate(900))
    client.publish("rooms/2/climate", climate(1100))
    expect(page.locator(".messages .topic")).to_have_text(["rooms/2/climate"])


def test_a_plot_starts_from_history_and_goes_on_live(gateway, page):
    client = gateway.client("rooms")
    client.publish("rooms/1/climate", climate(900.5))
    page.goto("/#/schemas")
    with page.expect_response("**/v1/live?*"):
        page.locator("tr", has_text="co2").get_by_role("link", name="Plot").click()
    expect(page.locator(".tall h2")).to_have_text("co2 in ppm")
    client.publish("rooms/2/climate", climate(1100))
    expect(page.locator(".key")).to_have_text(
        ["rooms/1/climate 900.5 ppm", "rooms/2/climate 1100 ppm"]
    )
    heights = [float(dot.get_attribute("cy")) for dot in page.locator("circle").all()]
    assert len(heights) == 2 and heights[0] < heights[1]

    client.publish("plain", '{"a": {"b": [18446744073709551615]}}', retain=True)
    page.get_by_label("Message").select_option("Plain JSON")
    page.get_by_role("combobox", name="Field").select_option("a.b[0]")
    expect(page.locator(".key")).to_have_text(["plain 18446744073709551615"])


def test_a_command_reaches_its_topic_with_every_digit(gateway, page):
    client = gateway.client("device")
    client.subscribe("#")
    page.goto("/#/schemas?message=thermostat")
    page.get_by_label("Node").fill("7")
    page.get_by_label("mode").select_option("heat")
    page.get_by_label("target").fill("99")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("output .bad")).to_contain_text("30")
    page.get_by_label("target").fill("+021.5")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("output")).to_have_text("Sent.")
    assert client.message() == ("rooms/7/thermostat", '{"mode":"heat","target":21.5}')

    sample = {
        "count": 2**64 - 1,
        "offset": 1 - 2**63,
        "serial": "9007199254740993",
        "ratio": 0.1,
        "precise": -1.5,
        "label": '12 "x", \\',
        "blob": "1234",
        "state": 7,
        "axes": [1, -2, 3],
        "cells": [],
        "at": "2026-01-01T12:00:00.123Z",
    }
    page.get_by_role("button", name="sample").click()
    for name, value in {"Node": 7, **sample}.items():
        page.get_by_label(re.compile(rf"^{name}\b")).fill(str(value).strip("[]"))
    page.get_by_role("button", name="Send").click()
    topic, payload = client.message()
    assert (topic, json.loads(payload)) == ("nodes/7/sample", sample)

    client.publish(topic, payload, retain=True)
    page.get_by_role("link", name="Watch").click()
    expect(page.locator(".payload")).to_have_text("retained" + payload)


SURVEY = """
name = "survey"
[[message]]
id = 90
name = "survey"
encoding = "packed"
fields = [
  { name = "position", fields = [{ name = "lat", type = "i8", unit = "°" }] },
  { name = "faults", type = "u8", flags = { low = 1, wet = 2 }, json = "names" },
]
"""


def test_objects_and_named_flags_are_sent_and_plotted(gateway, page):
    (gateway.folder / "sets/survey.toml").write_text(SURVEY)
    gateway.run("reload")
    client = gateway.client("device")
    client.subscribe("#")
    page.goto("/#/schemas?message=survey")
    page.get_by_label("Node").fill("7")
    page.get_by_label("position").fill('{"lat": -5}')
    page.get_by_label("faults").fill("wet, low")
    page.get_by_role("button", name="Send").click()
    sent = '{"position":{"lat":-5},"faults":["low","wet"]}'
    assert client.message() == ("nodes/7/survey", sent)
    row = page.locator("tr", has_text="position.lat")
    expect(row).to_contain_text("i8 8 bits")
    row.get_by_role("link", name="Plot").click()
    expect(page.locator(".key")).to_have_text(["nodes/7/survey -5 °"])


def test_a_client_is_disconnected_from_its_row(gateway, page):
    gateway.client("a/first")
    gateway.client("b/second")
    page.goto("/#/clients")
    for name, left in [("a/first", ["b/second"]), ("b/second", [])]:
        page.locator("tr", has_text=name).get_by_role(
            "button", name="Disconnect"
        ).click()
        expect(page.locator("td b")).to_have_text(left)


class TestWithABridge:
    @pytest.fixture
    def config(self):
        with socket.socket() as never_listens:
            never_listens.bind(("127.0.0.1", 0))
            yield f"""
                [[bridge]]
                name = "far"
                address = "127.0.0.1:{never_listens.getsockname()[1]}"
                topic = [{{ filter = "#", direction = "out" }}]
            """

    def test_the_overview_says_why_it_is_down(self, page):
        page.goto("/")
        expect(page.locator("td .badge")).to_have_text(["bridge", "down"])
        expect(page.locator("td.long")).to_contain_text("refused")


def test_every_view_fits_a_phone(gateway, page):
    gateway.client("c" * 200).publish("t" * 200, "p" * 500, retain=True)
    gateway.send_datagram(frame(7, 1, 1, CLIMATE + b"\x00" * 40))
    page.set_viewport_size({"width": 360, "height": 700})
    filled = {
        "overview": ".chart svg",
        "clients": "td",
        "live": ".payload",
        "plot": ".chart svg",
        "rejects": ".parts",
        "schemas": "form",
        "devices": "td",
    }
    for view, content in filled.items():
        page.goto(f"/#/{view}")
        expect(page).to_have_title(f"{view.title()} · Pith")
        expect(page.locator(content).first).to_be_visible()
        assert page.locator("html").evaluate("it => it.scrollWidth") == 360, view
        clipped = "cards => cards.filter(it => it.scrollWidth > it.clientWidth).length"
        assert page.locator(".card").evaluate_all(clipped) == 0, view

"""One headless Chromium for the run, and a gateway and a page of its own for each test."""

import json
import shutil
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import running
from paho.mqtt import client as mqtt
from playwright.sync_api import expect, sync_playwright
from running import PATIENCE_S, PITH, SETS

# Playwright itself turns off the sandbox and the browser's own traffic.
FLAGS = ["--disable-gpu", "--disable-quic"]

expect.set_options(timeout=PATIENCE_S * 1000)


def eventually(find: Callable[[], Any]) -> Any:
    return running.eventually(find, lambda: "the client")


class Gateway(running.Gateway):
    PASSWORD = "a long password"

    def __init__(self, folder: Path, config: str) -> None:
        self.folder, self.clients = folder, []
        (folder / "pith.toml").write_text(config)
        shutil.copytree(SETS, folder / "sets")
        super().__init__(
            PITH, "serve", "--config=pith.toml", "--schemas=sets", cwd=folder
        )

    def logged(self, message):
        lines = map(json.loads, self.output().split("\n")[:-1])
        return [line for line in lines if line["message"] == message]

    def run(self, *arguments, stdin=""):
        running.run(PITH, *arguments, input=stdin, cwd=self.folder)

    def add_user(self, name, *options):
        self.run("user", "add", name, "--password-stdin", *options, stdin=self.PASSWORD)

    def send_datagram(self, data):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
            udp.sendto(data, ("127.0.0.1", self.port("compact")))

    def client(self, client_id):
        self.clients.append(Client(client_id, self.port("mqtt")))
        return self.clients[-1]


class Client:
    def __init__(self, client_id, port):
        self.received, self.subscribed = [], []
        self.paho = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False
        )
        self.paho.on_message = lambda _, __, message: self.received.append(message)
        self.paho.on_subscribe = lambda *_: self.subscribed.append(True)
        self.paho.connect("127.0.0.1", port)
        self.paho.loop_start()
        eventually(self.paho.is_connected)

    def publish(self, topic, payload, retain=False):
        self.paho.publish(topic, payload, qos=1, retain=retain).wait_for_publish(
            PATIENCE_S
        )

    def subscribe(self, topic):
        self.subscribed.clear()
        self.paho.subscribe(topic, qos=1)
        eventually(lambda: self.subscribed)

    def message(self):
        message = eventually(lambda: self.received).pop(0)
        return message.topic, message.payload.decode()


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def config():
    return ""


@pytest.fixture
def gateway(tmp_path, config):
    with Gateway(tmp_path, config) as gateway:
        gateway.url = f"http://127.0.0.1:{gateway.port('http')}/"
        yield gateway
    for client in gateway.clients:
        client.paho.loop_stop()


@pytest.fixture
def page(browser, gateway):
    """It fails the test if a script throws, breaks the policy, or asks anything of another host."""
    context = browser.new_context(base_url=gateway.url)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on(
        "console",
        lambda it: "Content Security Policy" in it.text and faults.append(it.text),
    )
    page.on(
        "request", lambda it: it.url.startswith(gateway.url) or faults.append(it.url)
    )
    yield page
    context.close()
    assert faults == []

"""One wake of a sealed tracker: it sends a fix, takes its commands, and exits.

pith schema generate --schemas schemas/examples/tracker.toml --lang python --out device
export TRACKER_KEY=$(pith device add 7)
PYTHONPATH=device python3 adapters/device-py/examples/tracker.py udp://127.0.0.1:7883 7 state.db
"""

import argparse
import os

from pith_device import Config, FileStore, Received, wake
from pith_messages import Fix, Interval

parser = argparse.ArgumentParser(description="One wake of a tracker, whose key is in TRACKER_KEY")
parser.add_argument("url", help="udp://HOST:PORT, tcp://HOST:PORT or serial://PATH")
parser.add_argument("node", type=int)
parser.add_argument("state", help="the file that stands for the tracker's flash")
arguments = parser.parse_args()


def on_command(command: Received) -> None:
    if isinstance(command.message, Interval):
        print(f"waking every {command.message.minutes} minutes")


key, store = bytes.fromhex(os.environ["TRACKER_KEY"]), FileStore(arguments.state)
config = Config(node=arguments.node, key=key, store=store, messages=[Interval])
fix = Fix(lat=52.52, lon=13.405, altitude=34, speed=21, battery=81, moving=True)
print(wake(arguments.url, config, fix, on_command).outcome)

"""What only a running gateway shows: its routes, its data directory and a scrape."""

import json
import re
import socket

from running import PITH, REPOSITORY, Gateway, eventually, run

# The bridge gives the links' metrics their labels.
CONFIG = """
auth.anonymous = true
[[bridge]]
name = "silent"
address = "127.0.0.1:{port}"
topic = [{{ filter = "a", direction = "out" }}]
"""
UNLISTED_ROUTES = ("/", "/healthz", "/metrics", "/v1/openapi.json")


def survey(folder):
    """A scrape, and the pins."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        config = CONFIG.format(port=silent.getsockname()[1])
        with Gateway.configured(folder, config) as gateway:
            pins = {
                f"route GET {path}" for path in UNLISTED_ROUTES if gateway.get(path)
            }
            pins.update(routes(json.loads(gateway.get("/v1/openapi.json"))))
            eventually(
                lambda: "\npith_link_up{" in gateway.get("/metrics"), gateway.output
            )
            scrape = gateway.get("/metrics")
            gateway.get("/v1/messages?keywords=any")
            run(PITH, "device", "add", "7", cwd=folder)
            run(PITH, "user", "add", "ann", "--certificate", cwd=folder)
            pins.update(data_directory(folder / "pith-data"))
    return scrape, pins


def routes(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"route {method.upper()} {re.sub(r'{[^}]*}', '{}', path)}"
            yield route
            for parameter in operation.get("parameters", []):
                if parameter["in"] != "path":
                    yield f"{route} {parameter['in']} {parameter['name']}"
            bodies = {"body": operation.get("requestBody", {})}
            bodies |= {
                code: it
                for code, it in operation["responses"].items()
                if code[0] == "2"
            }
            for part, body in bodies.items():
                schema = (
                    body.get("content", {})
                    .get("application/json", {})
                    .get("schema", {})
                )
                yield from (
                    f"{route} {part} {key}" for key in json_keys(document, schema)
                )


def json_keys(document, schema, outer=()):
    """A schema that holds itself, as an object's fields do, is listed only once."""
    if "$ref" in schema:
        if schema["$ref"] in outer:
            return
        outer = (*outer, schema["$ref"])
        schema = document["components"]["schemas"][schema["$ref"].rsplit("/", 1)[1]]
    for name, inner in schema.get("properties", {}).items():
        keys = json_keys(document, inner, outer)
        yield from [f"{name}.{key}" for key in keys] or [name]
    for inner in [
        *schema.get("allOf", []),
        *schema.get("oneOf", []),
        schema.get("items"),
    ]:
        if inner:
            yield from json_keys(document, inner, outer)


def data_directory(folder):
    """That old contents can still be read is tested on the directories in tests/fixtures."""
    yield f"data format {(folder / 'format').read_text().strip()}"
    # SQLite's journals come and go, and the reserve depends on the disk.
    passing = re.compile(r"reserve|.*-(wal|shm|journal)")
    yield from (
        f"data file {it.name}"
        for it in folder.iterdir()
        if not passing.fullmatch(it.name)
    )
    interface = (REPOSITORY / "gateway/plugin/src/state.rs").read_text()
    spaces = re.search(r"pub enum Space \{(.*?)\n\}", interface, re.DOTALL)[1]
    yield from (f"data space {space}" for space in re.findall(r"\w+ = \d+", spaces))

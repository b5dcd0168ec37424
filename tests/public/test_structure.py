"""The rules of ARCHITECTURE.md that the compiler does not enforce."""

import tomllib
from pathlib import Path

import pytest
from modules import Crate
from running import REPOSITORY

WORKSPACE = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]
MEMBERS = WORKSPACE["members"]
CORE = {"gateway/broker", "gateway/store", "gateway/cluster", "gateway/server"}


def dependencies(member: str) -> set[str]:
    """The folders of the members that a member's own code needs, directly or not."""
    manifest = tomllib.loads((REPOSITORY / member / "Cargo.toml").read_text())
    found = set()
    for name in manifest.get("dependencies", {}):
        entry = WORKSPACE["dependencies"].get(name)
        if isinstance(entry, dict) and "path" in entry:
            found |= {entry["path"], *dependencies(entry["path"])}
        else:
            assert not name.startswith("pith"), (
                f"{member} must take {name} from the workspace"
            )
    return found


@pytest.mark.parametrize(
    "member", ["gateway/plugin", *(it for it in MEMBERS if it.startswith("adapters/"))]
)
def test_an_adapter_does_not_depend_on_the_core(member: str) -> None:
    assert not dependencies(member) & CORE


def test_the_broker_knows_no_plugin() -> None:
    plugins = {it for it in MEMBERS if "gateway/plugin" in dependencies(it)}
    needed = dependencies("gateway/broker")
    assert "gateway/plugin" in needed
    assert not {it for it in needed & plugins if it.startswith("adapters/")}


@pytest.mark.parametrize("member", MEMBERS)
def test_no_circle_has_more_than_two_modules(member: str) -> None:
    circles = Crate(REPOSITORY / member / "src").circles()
    assert [sorted(circle) for circle in circles if len(circle) > 2] == []


def test_a_circle_is_found_through_re_exports_and_paths(tmp_path: Path) -> None:
    (tmp_path / "c").mkdir()
    for file, source in {
        "lib.rs": "mod a; mod b; mod c; mod d;\npub use a::A;\npub use b::*;",
        "a.rs": "use crate::{B as Other, d::{self, D}};\npub struct A;",
        "b.rs": "pub struct B(super::c::C);",
        "c/mod.rs": "use crate::A;\npub struct C;",
        "d.rs": "pub struct D; // crate::A\n#[cfg(test)]\nmod tests {\nuse crate::A;\n}",
    }.items():
        (tmp_path / file).write_text(source)
    assert Crate(tmp_path).circles() == {
        frozenset({"crate::a", "crate::b", "crate::c"})
    }

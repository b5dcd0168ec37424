"""Which modules of a crate import which, read from the sources without compiling them.

A module is a file, named by its path below `src`. A name that a module only re-exports
counts for the module that defines it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

Name = tuple[str, ...]

USE = re.compile(r"^\s*(pub\S* )?use ([^;]*);", re.MULTILINE)
UNIT_TESTS = re.compile(r"#\[cfg\(test\)\]\nmod \w+ \{")
PATH = re.compile(r"\b[a-z_]+(?:::\w+)+")
DEFINITION = re.compile(r"\b(?:struct|enum|trait|type|fn|const|static|mod) (\w+)")


def leaves(tree: str) -> Iterator[tuple[Name, str]]:
    """Each path in the tree of a `use`, with the name that it is bound to."""
    prefixes: list[Name] = [()]
    for words, end in re.findall(r"([^{},]*)([{},]|$)", tree):
        path, _, alias = words.partition(" as ")
        name = prefixes[-1] + tuple(re.findall(r"[\w*]+", path))
        if end == "{":
            prefixes.append(name)
            continue
        if path.strip():
            name = name[:-1] if name[-1] == "self" else name
            yield name, alias.strip() or name[-1]
        if end == "}":
            prefixes.pop()


@dataclass
class Module:
    defines: set[str]
    imports: list[tuple[Name, str]]
    # The paths that its own code needs, which leaves out plain re-exports.
    needs: list[Name]

    @classmethod
    def read(cls, file: Path) -> "Module":
        source = re.sub(r"//.*", "", UNIT_TESTS.split(file.read_text())[0])
        code = USE.sub("", source)
        words = set(re.findall(r"\w+", code))
        module = cls(set(DEFINITION.findall(code)), [], [])
        for is_public, tree in USE.findall(source):
            for path, bound in leaves(tree):
                module.imports.append((path, bound))
                if not is_public or bound in words:
                    module.needs.append(path)
        module.needs += [tuple(path.split("::")) for path in PATH.findall(code)]
        return module


class Crate:
    def __init__(self, source: Path) -> None:
        self.modules: dict[Name, Module] = {}
        for file in source.rglob("*.rs"):
            name = file.relative_to(source).with_suffix("").parts
            is_second_root = name == ("main",) and (source / "lib.rs").exists()
            if "tests" not in name and not is_second_root:
                is_folder = name[-1] in ("mod", "lib", "main")
                self.modules[name[:-1] if is_folder else name] = Module.read(file)

    def resolve(self, at: Name, path: Name, depth: int = 8) -> Name | None:
        """The module that defines what `path` means in `at`, if this crate does."""
        if path[0] == "crate":
            at, path = (), path[1:]
        elif path[0] in ("self", "super"):
            while path and path[0] in ("self", "super"):
                at, path = at[:-1] if path[0] == "super" else at, path[1:]
        elif (*at, path[0]) not in self.modules:
            return None
        while path and (*at, path[0]) in self.modules:
            at, path = (*at, path[0]), path[1:]
        if at not in self.modules or depth == 0:
            return None
        if not path or path[0] == "*" or path[0] in self.modules[at].defines:
            return at
        for imported, bound in self.modules[at].imports:
            if bound in (path[0], "*"):
                whole = imported if bound != "*" else (*imported[:-1], path[0])
                if (found := self.resolve(at, whole, depth - 1)) is not None:
                    return found
        return None

    def circles(self) -> set[frozenset[str]]:
        """The groups of two or more modules that all reach one another."""
        reach = {
            name: {self.resolve(name, path) for path in module.needs}
            for name, module in self.modules.items()
        }
        for middle, beyond in reach.items():
            for reached in reach.values():
                if middle in reached:
                    reached |= beyond
        groups = (
            [other for other in reach if other in reach[name] and name in reach[other]]
            for name in reach
        )
        return {
            frozenset("::".join(("crate", *name)) for name in group)
            for group in groups
            if len(group) > 1
        }

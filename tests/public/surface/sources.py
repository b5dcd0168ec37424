"""The gateway's Rust sources, as rustfmt lays them out, and Markdown to show what they say."""

import re

from running import REPOSITORY


def sources():
    """Each file's path and its text, without tests."""
    for path in sorted(
        path
        for folder in ["gateway", "adapters"]
        for path in REPOSITORY.glob(f"{folder}/*/src/**/*.rs")
    ):
        if path.stem != "tests":
            text = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", path.read_text())[0]
            yield path.relative_to(REPOSITORY).as_posix(), text


def markdown_table(heading, rows):
    lines = [
        " | ".join(cell.replace("|", "\\|") for cell in row) for row in [heading, *rows]
    ]
    lines = [f"| {line} |\n".replace("  ", " ") for line in lines]
    return "".join([lines[0], "|---" * len(heading) + "|\n", *lines[1:]])

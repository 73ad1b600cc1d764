"""Finds the fenced blocks of the README and docs/, and runs those under one heading."""

import re
import textwrap
from typing import NamedTuple

from tests.support.processes import ROOT

# A fence is matched whole, so that a comment in it is not taken for a heading.
_HEADING_OR_FENCE = re.compile(
    r"^#+ (?P<heading>[^\n]+)"
    r"|^ *(?P<fence>`{3,}|~{3,}) *(?P<language>\S*)[^\n]*\n(?P<code>.*?)^ *(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    page: str
    section: str  # such as "post-processing#yolo"
    line: int  # of its opening fence
    language: str
    code: str


def blocks_of(path):
    text, anchor = path.read_text(encoding="utf-8"), ""
    for match in _HEADING_OR_FENCE.finditer(text):
        if match["heading"]:
            anchor = re.sub(r"[^\w -]", "", match["heading"].lower()).replace(" ", "-")
        else:
            line = text.count("\n", 0, match.start()) + 1
            code = textwrap.dedent(match["code"])
            yield Block(str(path), f"{path.stem}#{anchor}", line, match["language"], code)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCKS = [block for page in PAGES for block in blocks_of(page)]
SECTIONS = {}
for block in BLOCKS:
    if block.language == "python":
        SECTIONS.setdefault(block.section, []).append(block)


def run(section, device, **variables):
    """Returns the variables that the section's code leaves. A traceback shows the page's lines."""
    for block in SECTIONS[section]:
        code = block.code.replace(".cuda()", '.to("cuda")').replace('"cuda"', f'"{device}"')
        exec(compile("\n" * block.line + code, block.page, "exec"), variables)
    return variables

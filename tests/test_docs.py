"""What can be checked of the manual without running it."""

import re
import shlex

import pytest
import typer

from helpers import ROOT
from kshotbench.bench.cli import app

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere(page):
    def broken(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8"))
    assert list(filter(broken, links)) == []


def test_commands_and_their_options_exist(page):
    commands = typer.main.get_command(app).commands
    text = page.read_text("utf-8").replace("\\\n", " ")
    unknown = []
    for line in re.findall(r"(?:^|`|&& )kshotbench (\w[^`#&\n]*)", text, re.MULTILINE):
        name, *words = shlex.split(line)
        known = {option for own in commands[name].params for option in own.opts}
        unknown += [word for word in words if word.startswith("--") and word not in known]
    assert unknown == []

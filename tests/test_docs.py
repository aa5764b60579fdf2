"""Every example of the README and the manual runs, page by page, in an empty folder."""

import shlex
from pathlib import Path
from types import ModuleType

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import ball_tree
import geojax
from geojax.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("docs/tutorials/*.md")),
]


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("geojax ")]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
@pytest.mark.optimised
def test_examples_run(page, tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__}
    for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if block.info == "python":
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), namespace)
        for arguments in commands(block.content) if block.info == "bash" else []:
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output


def public_modules(module):
    members = (getattr(module, name) for name in module.__all__)
    inner = (public_modules(member) for member in members if isinstance(member, ModuleType))
    return {module.__name__}.union(*inner)


def test_every_public_module_has_a_page_of_reference():
    pages = ROOT.glob("docs/api/*.md")
    shown = {page.read_text(encoding="utf-8").split(":::")[1].split()[0] for page in pages}
    assert shown == public_modules(geojax) - {"geojax"} | public_modules(ball_tree)


def test_every_page_is_in_the_navigation():
    navigation = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    pages = [*ROOT.glob("docs/**/*.md"), *ROOT.glob("experiments/*/README.md")]
    assert [page for page in pages if str(page.relative_to(ROOT)) not in navigation] == []

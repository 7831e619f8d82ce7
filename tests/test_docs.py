"""The manual's code runs, its commands print what it says, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import gdlab as gd
from gdlab import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    """Each fenced block of that language, with the number of lines above it."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return [(match[1], text.count("\n", 0, match.start(1))) for match in found]


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


NUMBER = re.compile(r"(?<![\w.])-?\d[\d,]*\.?\d*(?:e[-+]?\d+)?")


def wording(text):
    return NUMBER.sub("0", text).split()


def numbers(text):
    return [float(found.replace(",", "")) for found in NUMBER.findall(text)]


def agree(printed, shown):
    """The last digit shown may differ by rounding, and so may a count of steps, by a few."""
    is_count = printed.is_integer() and shown.is_integer() and 20 < shown < 1000
    return printed == pytest.approx(shown, rel=0.03 if is_count else 2e-5)


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    shutil.copy(gd.problems.SALES_TABLE, tmp_path / "ventas.csv")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pages_with("python")
def test_python_blocks_run(page, readers_folder):
    namespace = {"__name__": "__main__"}
    for code, lines_above in blocks(page, "python"):
        exec(compile("\n" * lines_above + code, str(page), "exec"), namespace)


@pytest.mark.parametrize("name", ["README.md", "docs/command-line.md"])
def test_commands_print_what_is_shown(name, readers_folder, capsys):
    sessions = blocks(ROOT / name, "console")
    assert sessions
    for session, _ in sessions:
        command, *shown = session.splitlines()
        assert cli.run(shlex.split(command.removeprefix("$ gdlab"))) == 0
        printed = capsys.readouterr()
        printed, shown = printed.out + printed.err, " ".join(shown)
        assert wording(printed) == wording(shown)
        pairs = zip(numbers(printed), numbers(shown), strict=True)
        assert [pair for pair in pairs if not agree(*pair)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []

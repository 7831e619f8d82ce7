import io
import sys
import threading
import types

import pytest

import gdlab as gd
from gdlab.execute import progress
from gdlab.verbs import waiting


class Terminal(io.StringIO):
    def isatty(self):
        return True


def descend():
    return gd.minimize(gd.problems.parabola(), gd.SGD(0.1), steps=5)


@pytest.fixture
def errors_of(monkeypatch):
    """What some work writes to a stream of this class, if the bar is due after so long."""

    def errors_of(work, kind=Terminal, seconds=0):
        with monkeypatch.context() as patch:
            patch.setattr(waiting, "SECONDS_BEFORE_BAR", seconds)
            patch.setattr(sys, "stderr", stream := kind())
            work()
        return stream.getvalue()

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("GDLAB_PROGRESS", raising=False)
    return errors_of


def test_long_work_shows_one_bar_in_a_terminal_and_takes_it_away(errors_of):
    run = descend()
    table = {"x": [1, 2, 3], "y": [2, 4, 7]}
    for work in (descend, lambda: run.resume(5), lambda: gd.fit(table, "y")):
        text = errors_of(work)
        assert "Running" in text
        assert text.count("\x1b[?25l") == text.count("\x1b[?25h") == 1  # The cursor, off and on.


def test_there_is_none_in_a_pipe_in_short_work_or_where_it_is_not_wanted(errors_of, monkeypatch):
    def in_a_thread():
        thread = threading.Thread(target=descend)
        thread.start()
        thread.join()

    def watched():
        with progress.watch(lambda fraction, label: seen.append(fraction)):
            descend()

    seen = []
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert errors_of(descend, io.StringIO) == errors_of(descend, seconds=3600) == ""
    assert errors_of(in_a_thread) == errors_of(watched) == ""
    assert seen[-1] == 1
    monkeypatch.setenv("GDLAB_PROGRESS", "0")
    assert errors_of(descend) == ""


def test_a_notebook_gets_html_that_is_cleared_even_on_an_error(errors_of, monkeypatch):
    def work():
        with pytest.raises(KeyboardInterrupt), waiting.shown():
            progress.report(0.25, "<b>Adam</b>")
            raise KeyboardInterrupt

    shown = []
    handle = types.SimpleNamespace(update=lambda data, raw: shown.append(data["text/html"]))
    ipython = types.SimpleNamespace(
        get_ipython=lambda: types.SimpleNamespace(kernel=object()),
        display=types.SimpleNamespace(display=lambda *_, **__: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    assert errors_of(work, io.StringIO) == ""
    assert shown[0].startswith('<progress value="0.250"></progress> &lt;b&gt;Adam&lt;/b&gt;: 25%')
    assert shown[1:] == [""]

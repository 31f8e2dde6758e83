import io
import logging
import re
import sys

import pytest

from midface.api.progress import TerminalReporter
from midface.cli import main
from midface.cli.verbose_logging import log_to_stderr

TIMESTAMP_PATTERN = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}"
ERASE_LINE = "\x1b[2K"

logger = logging.getLogger("midface.example")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_record_has_a_timestamp_and_escaped_control_characters(capsys):
    with log_to_stderr():
        logger.debug("Read %s", "\x1b[2J[bold]x[/]")
        logging.getLogger("another_library").debug("Not printed")
    output = capsys.readouterr()
    expected = re.escape(r" DEBUG midface.example: Read \x1b[2J[bold]x[/]")
    assert re.fullmatch(f"{TIMESTAMP_PATTERN}{expected}\n", output.err)
    assert output.out == ""


def test_record_is_printed_above_the_progress_bar(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    with log_to_stderr(), TerminalReporter().show_progress("Align", 2, "images"):
        logger.debug("[bold]x[/]")
    assert re.search(
        f"{re.escape(ERASE_LINE)}{TIMESTAMP_PATTERN}.*{re.escape('[bold]x[/]')}\nAlign",
        terminal.getvalue(),
    )


def test_verbose_logs_the_traceback_of_a_handled_error(tmp_path, capsys):
    assert main(["report", str(tmp_path / "missing"), "--verbose"]) == 2
    stderr = capsys.readouterr().err
    assert "Traceback (most recent call last)" in stderr
    assert stderr.splitlines()[-1].startswith("midface: error: There is no store")


def test_without_verbose_only_the_error_is_printed(tmp_path, capsys):
    assert main(["report", str(tmp_path / "missing")]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize("attribute", ["handlers", "level", "propagate"])
def test_main_restores_the_logger(tmp_path, attribute):
    main(["report", str(tmp_path / "missing"), "--verbose"])
    expected = getattr(logging.Logger("unconfigured"), attribute)
    assert getattr(logging.getLogger("midface"), attribute) == expected

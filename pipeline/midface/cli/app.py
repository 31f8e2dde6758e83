"""The entry point of the `midface` command: the command table, error output and exit codes."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from inspect import BoundArguments

from cyclopts import App, CycloptsError

from midface.cli.commands import (
    audit,
    demo,
    evaluate,
    export,
    jobs,
    label,
    layers,
    predict,
    report,
    run,
    search,
    status,
    submit,
    train,
    verify,
)
from midface.cli.parsing import DEFAULT_PARAMETER, separate_positionals
from midface.cli.verbose_logging import log_to_stderr
from midface.errors import InputError, JobError
from midface.execution import interrupts
from midface.io.console import escape_control_characters
from midface.io.storage_errors import translate_full_disk
from midface.version import __version__

_logger = logging.getLogger(__name__)

EXIT_FAILURE = 1
EXIT_INVALID_INPUT = 2

# A command returns its exit code, or None for success.
Command = Callable[..., int | None]

# In the order of `midface --help`. Signatures define the flags, and docstrings the help texts.
COMMANDS: dict[str, Command] = {
    "demo": demo.run_demo,
    "run": run.run_all_stages,
    "align": run.run_align_stage,
    "extract": run.run_extract_stage,
    "fit": run.run_fit_stage,
    "tag": run.run_tag_stage,
    "status": status.show_store_status,
    "submit": submit.submit_to_cluster,
    "jobs": jobs.manage_jobs,
    "predict": predict.predict_attributes,
    "evaluate": evaluate.evaluate_model,
    "search": search.search_faces,
    "label": label.label_faces,
    "audit": audit.audit_labels,
    "report": report.write_report,
    "export": export.export_fitted_model,
    "train": train.train_network,
    "verify": verify.verify_pairs,
    "layers": layers.list_layers,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `midface` command.

    Args:
        argv: The arguments after the program name. Defaults to `sys.argv[1:]`.

    Returns:
        The exit code: 0 for success, 2 for invalid usage or input, and 1 for any other failure.
    """
    try:
        command, arguments = parse_command(sys.argv[1:] if argv is None else argv)
    except CycloptsError as error:
        help_command = " ".join(["midface", *(error.command_chain or ()), "--help"])
        _print_error(f"{escape_control_characters(str(error))}\nSee `{help_command}`.")
        return EXIT_INVALID_INPUT
    interrupts.install_handlers()
    with log_to_stderr() if arguments.kwargs.get("verbose") else nullcontext():
        return _run_command(command, arguments)


def parse_command(argv: Sequence[str]) -> tuple[Command, BoundArguments]:
    """Return the function that `argv` selects, and the arguments to call it with.

    For `--help` and `--version`, the function prints the help or the version.

    Raises:
        CycloptsError: `argv` names no command, or is not valid for its command.
    """
    if not argv:
        raise CycloptsError(msg=f"A command is required: {', '.join(COMMANDS)}.")
    command, arguments, _ = _create_app().parse_args(
        separate_positionals(argv), print_error=False, exit_on_error=False
    )
    return command, arguments


def _create_app() -> App:
    app = App(
        name="midface",
        help="Learn face attributes from the middle layers of a frozen face network.",
        help_epilogue="Exit codes: 0 success, 2 invalid input, 1 any other failure.",
        help_format="plaintext",
        version=f"midface {__version__}",
        default_parameter=DEFAULT_PARAMETER,
    )
    for index, (name, command) in enumerate(COMMANDS.items()):
        app.command(command, name=name, sort_key=index, version_flags=())
        help_flag = app[name]["--help"]  # cyclopts omits it from a command's help by default.
        help_flag.show = True
        help_flag.group = "Help"
    return app


def _run_command(command: Command, arguments: BoundArguments) -> int:
    _logger.debug("midface %s on Python %s", __version__, sys.version.split()[0])
    try:
        with translate_full_disk():
            return command(*arguments.args, **arguments.kwargs) or 0
    except (JobError, PermissionError) as error:
        _logger.debug("The command failed.", exc_info=True)
        _print_error(str(error))
        return EXIT_INVALID_INPUT if isinstance(error, InputError) else EXIT_FAILURE
    except MemoryError:
        _logger.debug("The command ran out of memory.", exc_info=True)
        _print_error("Out of memory. Finished work is kept. Free memory, or raise `ulimit -v`.")
        return EXIT_FAILURE
    except KeyboardInterrupt:
        _logger.debug("The command was interrupted.", exc_info=True)
        print("midface: interrupted. Finished work is kept.", file=sys.stderr)
        return EXIT_FAILURE


def _print_error(message: str) -> None:
    print(f"midface: error: {message}", file=sys.stderr)

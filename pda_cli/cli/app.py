"""The `pda` command, and how it turns failures into messages and exit codes."""

import errno
import io
import signal
import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from pda_cli import __version__
from pda_cli.cli import cache, demo, download, evaluate, features, listing, predict, report, runs, split, sweep, train
from pda_cli.cli.help import EXAMPLES, PANELS
from pda_cli.errors import PdaError, UsageError
from pda_cli.process import tune_process


class Command(TyperCommand):
    def __init__(self, name: str, **more: Any) -> None:
        super().__init__(name, **more)
        self.epilog = f"Example: `pda {name} {EXAMPLES[name]}`"
        for option in self.params if len(self.params) > 5 else ():
            if isinstance(option, TyperOption):
                option.rich_help_panel = option.rich_help_panel or PANELS.get(option.name or "")

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Of an option that is given twice, the parser would keep the last value in silence."""
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise UsageError(f"{option.opts[0]} is given {count} times. Give it once; a list goes between commas.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    no_args_is_help=True, epilog="Example: `pda demo`", pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
for command in (
    download.download,
    split.split,
    train.train,
    evaluate.evaluate,
    predict.predict,
    features.features,
    sweep.sweep,
    report.report,
    runs.runs,
):
    app.command(cls=Command)(command)
app.command("list", cls=Command)(listing.listing)
app.command(cls=Command)(cache.cache)
app.command(cls=Command)(demo.demo)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pda {__version__}")
        raise typer.Exit


@app.callback()
def _root(version: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version.")) -> None:
    """Partial domain adaptation: learn from a labelled source, and classify a target with only some of its classes."""


def run(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    message = ""
    try:
        app(arguments, prog_name="pda")
    except SystemExit as stop:
        if stop.code != 130:  # how Typer reports a KeyboardInterrupt
            return int(stop.code or 0)
        message = "Interrupted. Repeat the command to resume."
    except PdaError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
        message = f"Error: {error}" + ("\nThe disk is full. Free some space and repeat the command." if full else "")
    print(message, file=sys.stderr)
    return 1


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    sys.exit(run())

"""The entry point: finds the commands, and turns their errors into one line."""

import errno
import os
import pkgutil
from importlib import import_module
from typing import Any

import click

from openknn.cli import commands
from openknn.cli.terminal import inert
from openknn.errors import OpenKNNError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if error.option_name[1:].isdecimal():
                raise click.UsageError(
                    "a negative label needs -- before it, as in `forget MODEL -- -1`"
                ) from None
            raise
        except (click.ClickException, click.exceptions.Exit, click.Abort, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in a compiled library is no Exception
            if getattr(error, "errno", None) == errno.EPIPE or os.environ.get("OPENKNN_TRACEBACK"):
                raise  # click ends quietly when the reader of a pipe has left
            raise click.ClickException(inert(_explained(error).strip().partition("\n\n")[0])) from error


def _explained(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, OpenKNNError | OSError | ImportError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; `--set max_points=N` bounds the size of a new model"
    summary = str(error).partition("\n")[0]
    return f"a fault in openknn ({type(error).__name__}: {summary}); OPENKNN_TRACEBACK=1 shows where"


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="openknn")
def main() -> None:
    """Streaming open-set recognition: is this something I know, or something new?

    \b
      openknn learn flowers.knn train.csv --label species
      openknn recognize flowers.knn new.csv

    A MODEL is a file, a data folder, or the address of a running server (server:// is the usual one). A FILE
    is CSV, TSV, JSON, YAML, Parquet, .xlsx, .npy or .npz, or a folder of them; without one, rows come from
    standard input.
    """

"""The `vireg` command. Only click is imported up front, so that `--help` answers at once.

Results go to standard output and messages to standard error. The exit status is 2 for bad input, 1 if a method failed,
memory ran out or results could not be written, 130 after Ctrl-C, and otherwise 0.
"""

import atexit
import errno
import gc
from typing import Any

import click

from vireg.cli.computing import run, sweep
from vireg.cli.options import say, show
from vireg.cli.reading import draws, plot, predict, report
from vireg.errors import InputError, lacks_memory

NO_MEMORY = "Error: out of memory. Allow more, or use fewer rows, columns or --jobs. Finished results are kept."


class Commands(click.Group):
    """Turns the faults that a user can mend into a message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as error:
            message, status = str(error) or "Stopped.", 130
        except Exception as error:
            if isinstance(error, InputError) and not lacks_memory(error.__context__):
                message, status = f"Error: {error}", 2
            elif lacks_memory(error):
                message, status = NO_MEMORY, 1
            elif isinstance(error, OSError) and error.errno != errno.EPIPE:  # for `| head`, click ends quietly
                message, status = f"Error: {error}", 1
            else:
                raise
        say(message)
        ctx.exit(status)


@click.command()
@click.argument("name", required=False)
def example(name: str | None) -> None:
    """List the example configs, or print one."""
    from vireg import examples

    show(examples.text(name) if name else examples.listing())


@click.group(
    cls=Commands,
    commands=[run, sweep, report, plot, predict, draws, example],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="vireg")
def main() -> None:
    """How wrong is variational Bayes on this linear regression?

    \b
    To start:
      vireg run table.csv --response y
      vireg example spiked > spiked.yaml
      vireg run spiked.yaml
    """
    # Full collections over the libraries' own objects, as they load and at exit, would be a third of a small run.
    gc.set_threshold(2000, 10, 100)
    atexit.register(gc.freeze)

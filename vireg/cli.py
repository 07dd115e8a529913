"""The `vireg` command. Only click is imported up front, so that `--help` answers at once.

Results go to standard output and messages to standard error. The exit status is 2 for bad input, 1 if a method failed,
memory ran out or results could not be written, 130 after Ctrl-C, and otherwise 0.
"""

import atexit
import errno
import gc
import json
import sys
from pathlib import Path
from typing import Any

import click

from vireg.errors import InputError, lacks_memory

FORMATS = ("text", "markdown", "latex", "csv", "json")
NO_MEMORY = "Error: out of memory. Allow more, or use fewer rows, columns or --jobs. Finished results are kept."
PATH = click.Path(path_type=Path)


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
            elif (
                isinstance(error, OSError) and error.errno != errno.EPIPE
            ):  # on which click ends quietly, as for `head`
                message, status = f"Error: {error}", 1
            else:
                raise
        say(message)
        ctx.exit(status)


def say(message: str) -> None:
    if message:
        click.echo(message, err=True)


def show(text: str) -> None:
    """Results are UTF-8 whatever the locale, since they hold σ² and ± and are mostly saved to files."""
    click.echo(text.removesuffix("\n").encode(errors="replace"))


config_argument = click.argument("config", type=PATH)
files_argument = click.argument("files", metavar="[FILE]...", nargs=-1, type=PATH)
out_option = click.option(
    "-o", "--out", type=PATH, metavar="OUT.h5", help="Results file.  [default: CONFIG's name with .h5, here]"
)
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a dotted key, as in prior.sd=2."
)
label_option = click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="COLUMN=TEXT",
    callback=lambda ctx, _, pairs: _labels(pairs),
    help="Your own words for a column or key, with any mathematics between dollar signs.",
)
format_option = click.option(
    "--format", "style", type=click.Choice(FORMATS, case_sensitive=False), default="text", show_default=True
)
jobs_option = click.option(
    "-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Cores to use.  [default: all]"
)
plugin_option = click.option(
    "--plugin",
    type=PATH,
    multiple=True,
    metavar="FILE.py",
    callback=lambda ctx, _, paths: _load(paths),
    expose_value=False,
    help="Run this file for its methods and designs; may be repeated.",
)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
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


@main.command()
@click.argument("config", metavar="CONFIG|TABLE", type=PATH)
@click.option("--response", metavar="NAME", help="The table's column to explain.")
@click.option("--response-file", metavar="FILE", help="A second table that holds the response.")
@click.option("--id", metavar="A,B", multiple=True, help="Columns that name the rows, and join the two tables.")
@click.option("--drop", metavar="A,B", multiple=True, help="Columns to leave out.")
@click.option("--covariates", metavar="A,B", multiple=True, help="Columns to adjust for, under a flat prior.")
@click.option("--factors", metavar="A,B", multiple=True, help="Columns that hold categories.")
@click.option("--impute", type=click.Choice(["mean"], case_sensitive=False), help="Fill in missing predictors.")
@click.option("--outside", metavar="FILE", type=PATH, help="Another program's fit, to be judged.")
@out_option
@set_option
@jobs_option
@plugin_option
def run(config: Path, out: Path | None, overrides: tuple[str, ...], jobs: int | None, **given: Any) -> None:
    """Analyse a table, or compute a config's one setting, and print the results.

    A table needs no config: its model is `prior: sparse`, which has nothing to choose. --set changes any key.
    """
    from vireg import api
    from vireg.report.describe import describe

    if outside := given.pop("outside"):
        overrides += (f"outside.file={json.dumps(str(outside.absolute()), ensure_ascii=False)}",)
    keys = {key: _names(value) if isinstance(value, tuple) else value for key, value in given.items() if value}
    study = api.study(config, overrides, data=keys)
    runs, out = study.runs(sweep=False), out or api.default_results(config)
    if study.axes:
        say("Ignoring the `sweep:` section; `vireg sweep` runs it.")
    for line in api.account(runs):
        show(line)
    tally = api.execute(runs, out, jobs, progress=True)
    show(describe(api.read([out], runs), api.account(runs)))
    _finish(tally, out)


@main.command()
@config_argument
@out_option
@set_option
@click.option("--p", metavar="100,200,400", help="Values of p, in place of sweep.p.")
@jobs_option
@click.option("--dry-run", is_flag=True, help="List the grid, what is done and the memory needed; compute nothing.")
@click.option(
    "--shard", metavar="I/N", callback=lambda ctx, _, text: _shard(text), help="Do the I-th of N parts, counted from 1."
)
@click.option("--scheduler", metavar="ADDRESS", help="Compute on the workers of this Dask scheduler.")
@plugin_option
def sweep(
    config: Path,
    out: Path | None,
    overrides: tuple[str, ...],
    p: str | None,
    jobs: int | None,
    dry_run: bool,
    shard: tuple[int, int] | None,
    scheduler: str | None,
) -> None:
    """Compute what is missing of the config's grid."""
    from vireg import api

    runs = api.study(config, overrides, p).runs(sweep=True, here=scheduler is None)
    out = out or api.default_results(config)
    say("\n".join(api.account(runs)))
    if dry_run:
        show(api.dry_run(runs, out, jobs, shard))
    else:
        _finish(api.execute(runs, out, jobs, shard, scheduler, progress=True), out)


@main.command()
@files_argument
@click.option("--runs", is_flag=True, help="A row for each run, in place of means over replicates.")
@click.option("--coefficients", is_flag=True, help="A row for each coefficient.")
@click.option("--sets", is_flag=True, help="A row for each 95% credible set.")
@click.option("--tracebacks", is_flag=True, help="Where each method that raised an exception did so.")
@click.option("--columns", metavar="A,B", multiple=True, help="The columns to show.")
@click.option("--rate", metavar="COLUMN", help="Fit the power of p at which this column changes.")
@format_option
@label_option
@plugin_option
def report(
    files: tuple[Path, ...],
    runs: bool,
    coefficients: bool,
    sets: bool,
    tracebacks: bool,
    columns: tuple[str, ...],
    rate: str | None,
    style: str,
    labels: dict[str, str],
) -> None:
    """Print a table of results.

    A FILE is a results file, or a config, which stands for the runs that it describes. With none, each results file
    in the current folder gets a table.
    """
    if runs + coefficients + sets > 1:
        raise click.UsageError("Give only one of --runs, --coefficients and --sets.")
    from vireg import api
    from vireg.report.tables import failures, progress, table

    view = "runs" if runs else "coefficients" if coefficients else "sets" if sets else "summary"
    for_machines = style in ("csv", "json")  # one valid document, with remarks kept out of it
    groups = [files] if files else [_results_here()] if for_machines else [(path,) for path in _results_here()]
    tables = []
    for group in groups:
        stored = api.read(group)
        title = f"{'% ' * (style == 'latex')}{group[0]}\n\n" if len(groups) > 1 else ""
        text = failures(stored) if tracebacks else table(stored, view, _names(columns), rate, style, labels)
        tables.append(title + text)
        if for_machines:
            say(progress(stored))
    show("\n".join(tables))


@main.command()
@files_argument
@click.option(
    "-o", "--out", type=PATH, metavar="FIGURE.pdf", help="A .pdf, .svg or .png.  [default: FILE's name with .pdf, here]"
)
@click.option("--x", metavar="KEY", help="The key along the horizontal axis.  [default: p]")
@click.option("--y", metavar="COLUMN", multiple=True, help="A column to draw; may be repeated. With --color, a key.")
@click.option("--color", metavar="COLUMN", multiple=True, help="Draw a heat map of this column over --x and --y.")
@click.option("--coefficients", is_flag=True, help="Draw each coefficient under mean field against the posterior.")
@label_option
@plugin_option
def plot(
    files: tuple[Path, ...],
    out: Path | None,
    x: str | None,
    y: tuple[str, ...],
    color: tuple[str, ...],
    coefficients: bool,
    labels: dict[str, str],
) -> None:
    """Draw a figure of results.

    A FILE is as for `report`. With none, each results file in the current folder gets a figure, unless -o names one
    for them all.
    """
    from vireg import api
    from vireg.report.figures import figure

    for group in [files] if files else [_results_here()] if out else [(path,) for path in _results_here()]:
        path = out or Path(group[0].stem + ".pdf")
        remarks = figure(api.read(group), path, x, _names(y), coefficients, _names(color), labels)
        say("\n".join([*remarks, f"Wrote {path}."]))


@main.command()
@click.argument("file", type=PATH)
@click.argument("new_table", type=PATH)
@format_option
def predict(file: Path, new_table: Path, style: str) -> None:
    """Predict the response for new rows, with 95% intervals.

    FILE is a results file or a config. NEW_TABLE's columns are matched by name.
    """
    from vireg import api
    from vireg.report.analysis import Analysis
    from vireg.report.tables import predictions

    analysis = Analysis.of(api.read([file]))
    found = analysis.predict(new_table)
    say("\n".join(analysis.remarks))
    show(predictions(found, style))


@main.command()
@click.argument("file", type=PATH)
@click.option("-o", "--out", type=PATH, required=True, metavar="DRAWS.nc", help="A .csv, or a .nc for ArviZ.")
@click.option("--count", type=click.IntRange(min=1), default=1000, show_default=True)
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="For choosing among the kept draws."
)
def draws(file: Path, out: Path, count: int, seed: int) -> None:
    """Write posterior draws, in the table's own units.

    FILE is a results file or a config.
    """
    from vireg import api
    from vireg.report.analysis import Analysis
    from vireg.report.export import write_draws

    analysis = Analysis.of(api.read([file]))
    write_draws(analysis.draws(count, seed), analysis.coefficients["name"], out)
    say("\n".join([*analysis.remarks, f"Wrote {out}."]))


@main.command()
@click.argument("name", required=False)
def example(name: str | None) -> None:
    """List the example configs, or print one."""
    from vireg import examples

    show(examples.text(name) if name else examples.listing())


def _load(paths: tuple[Path, ...]) -> None:
    for path in paths:
        from vireg.study.config import plugins

        plugins.load_file(path)


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    index, _, count = text.partition("/")
    try:
        return int(index), int(count)
    except ValueError:
        raise click.BadParameter("write I/N, as in 2/8.") from None


def _labels(pairs: tuple[str, ...]) -> dict[str, str]:
    labels = {name.strip(): text for name, _, text in (pair.partition("=") for pair in pairs)}
    if not all(labels.values()):
        raise click.BadParameter("write COLUMN=TEXT, as in 'gap_per_p=KL per coefficient'.")
    return labels


def _names(lists: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for names in lists for name in names.split(",") if name.strip())


def _results_here() -> tuple[Path, ...]:
    from vireg.study import store

    paths, faults = store.find(Path())
    for fault in faults:
        say(f"Left out: {fault}")
    if not paths:
        raise InputError("there are no results files in this folder. Name one, or make one with `vireg run CONFIG`.")
    return tuple(paths)


def _finish(tally: Any, out: Path) -> None:
    say(f"Runs: {tally.computed:,} computed, {tally.reused:,} reused. `vireg report {out}` shows them.")
    if tally.failed:
        say(f"A method failed in {tally.failed:,} of them. The report says why, and the same command tries again.")
        sys.exit(1)

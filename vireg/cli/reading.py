"""The commands that read results: `report`, `plot`, `predict` and `draws`."""

from pathlib import Path

import click

from vireg.cli.options import PATH, files_argument, format_option, label_option, names, plugin_option, say, show
from vireg.errors import InputError


@click.command()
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
        text = failures(stored) if tracebacks else table(stored, view, names(columns), rate, style, labels)
        tables.append(title + text)
        if for_machines:
            say(progress(stored))
    show("\n".join(tables))


@click.command()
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
        remarks = figure(api.read(group), path, x, names(y), coefficients, names(color), labels)
        say("\n".join([*remarks, f"Wrote {path}."]))


@click.command()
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
    show(predictions(found, style, analysis.columns.binomial[analysis.row]))


@click.command()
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


def _results_here() -> tuple[Path, ...]:
    from vireg.study import store

    paths, faults = store.find(Path())
    for fault in faults:
        say(f"Left out: {fault}")
    if not paths:
        raise InputError("there are no results files in this folder. Name one, or make one with `vireg run CONFIG`.")
    return tuple(paths)

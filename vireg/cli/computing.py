"""The commands that compute: `run` and `sweep`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from vireg.cli.options import PATH, jobs_option, names, out_option, plugin_option, say, set_option, show


@click.command()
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
    Each response needs a results file of its own, by -o, if you want to come back to it.

    z-scores with an LD matrix need a config, such as:

    \b
      data: {file: z.tsv, z: Z, id: SNP, ld: ld.txt, n: 50000, ld_n: same}
    """
    from vireg import api
    from vireg.report.describe import describe

    if outside := given.pop("outside"):
        overrides += (f"outside.file={json.dumps(str(outside.absolute()), ensure_ascii=False)}",)
    keys = {key: names(value) if isinstance(value, tuple) else value for key, value in given.items() if value}
    study = api.study(config, overrides, data=keys)
    runs, out = study.runs(sweep=False), out or api.default_results(config)
    if study.axes:
        say("Ignoring the `sweep:` section; `vireg sweep` runs it.")
    for line in (account := api.account(runs)):
        show(line)
    tally = api.execute(runs, out, jobs, progress=True)
    show(describe(api.read([out], runs), account))
    _finish(tally, out)


@click.command()
@click.argument("config", type=PATH)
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


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    index, _, count = text.partition("/")
    try:
        return int(index), int(count)
    except ValueError:
        raise click.BadParameter("write I/N, as in 2/8.") from None


def _finish(tally: Any, out: Path) -> None:
    say(f"Runs: {tally.computed:,} computed, {tally.reused:,} reused. `vireg report {out}` shows them.")
    if tally.failed:
        say(f"A method failed in {tally.failed:,} of them. The report says why, and the same command tries again.")
        sys.exit(1)

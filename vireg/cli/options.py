"""What the commands share: their options, and their two streams."""

from pathlib import Path

import click

FORMATS = ("text", "markdown", "latex", "csv", "json")
PATH = click.Path(path_type=Path)


def say(message: str) -> None:
    if message:
        click.echo(message, err=True)


def show(text: str) -> None:
    """Results are UTF-8 whatever the locale, since they hold σ² and ± and are mostly saved to files."""
    click.echo(text.removesuffix("\n").encode(errors="replace"))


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


def _load(paths: tuple[Path, ...]) -> None:
    for path in paths:
        from vireg.study.config import plugins

        plugins.load_file(path)


def _labels(pairs: tuple[str, ...]) -> dict[str, str]:
    labels = {name.strip(): text for name, _, text in (pair.partition("=") for pair in pairs)}
    if not all(labels.values()):
        raise click.BadParameter("write COLUMN=TEXT, as in 'gap_per_p=KL per coefficient'.")
    return labels


def names(lists: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for each in lists for name in each.split(",") if name.strip())

"""The files of configs/, which a wheel holds inside the package and a checkout beside it."""

import json
from pathlib import Path

from vireg.errors import InputError
from vireg.study.phrases import suggest

PACKAGE = Path(__file__).parent
FOLDER = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"


def files() -> dict[str, Path]:
    """Configs by their stem, and the tables that they read by their whole name."""
    return {path.name.removesuffix(".yaml"): path for path in sorted(FOLDER.iterdir()) if path.is_file()}


def listing() -> str:
    """A line for each config: its name and its first comment."""
    configs = {name: path for name, path in files().items() if path.suffix == ".yaml"}
    width = max(map(len, configs))
    titles = {name: path.read_text("utf-8").partition("\n")[0].lstrip("# ") for name, path in configs.items()}
    return "".join(f"{name:<{width}}  {title}\n" for name, title in titles.items())


def text(name: str) -> str:
    """One file. A config names its tables by their full path, so that it works wherever it is saved."""
    known = files()
    if (name := name.removesuffix(".yaml")) not in known:
        raise InputError(f"there is no example `{name}`. {suggest(name, known)}")
    content = known[name].read_text("utf-8")
    for table in (path for path in known.values() if path.suffix != ".yaml"):
        content = content.replace(f": {table.name}", f": {json.dumps(str(table), ensure_ascii=False)}")
    return content

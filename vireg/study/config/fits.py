"""Options that name the file of a fit. The config holds its path, and the method is given its contents."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vireg.inference.table import METHODS
from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.model.outside import OutsideFit
from vireg.study.data.observed import digest


def fit_paths(method: str, options: Mapping[str, Any]) -> dict[str, str]:
    return {key: path for key, path in options.items() if METHODS[method].options[key].kind is OutsideFit and path}


def read_fit(path: Path, data: Data, scales: Array) -> OutsideFit:
    from vireg.study.data import outside  # which brings pandas

    return outside.read_fit(path.expanduser(), data.names, scales)


def contents(fits: Mapping[str, OutsideFit]) -> list[str]:
    """What stands for them in a record's key. The slabs are rounded, since scales may differ in their last digits."""
    return [
        digest(*(part if part is None else part.astype("f4") for part in (fit.slab_mean, fit.slab_sd)), fit.inclusion)
        for fit in fits.values()
    ]

"""`inclusion_weights`: each variable's prior odds of inclusion are multiplied by its weight over the mean weight."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data.files import arrayfiles
from vireg.study.data.files.formats import blamed_on, open_table
from vireg.study.data.keys import File
from vireg.study.data.observed import Observed, digest
from vireg.study.phrases import numbered, plural, some

KEY = "inclusion_weights"
WIDEST = 1e12  # ratio of two weights, beyond which a tilt's P(b ≠ 0) would lose its digits
SUFFIX = re.compile(r"=.*|_[ACGT]+$")  # a factor's level, or the allele that PLINK counts


def read_weights(file: File, folder: Path) -> dict[str, float]:
    """From a table of two columns: names and weights."""
    with blamed_on(KEY, file.file):
        table = open_table(file.path(folder), file, "x", ids=["name"])
        table.keys = None  # or a message would advise the main table's `skip`
        if table.frame.shape[1] == 2:
            table.take_labels()
        if table.labels is None or table.frame.shape[1] != 1:
            raise InputError(f"{table.source} must have two columns: the variables' names, and their weights.")
        weights = table.numbers(table.frame.columns[0], KEY, "It must hold the weights.")
        return {name: weights[at] for name, at in table.places().items()}


def weighted(observed: Observed, weights: Any) -> Observed:
    """`weights` are by name, in a mapping or a Series, or else a vector with one for each of X's columns."""
    data = observed.data
    names = data.names or numbered(len(data.xty))
    values = _by_name(dict(weights.items()), names) if hasattr(weights, "items") else weights
    values = arrayfiles.real(values, KEY, 1, missing=True)
    if len(values) != len(names):
        raise InputError(f"there are {plural(len(values), 'weight')} and {plural(len(names), 'predictor')}.", KEY)
    if bad := [name for name, value in zip(names, values, strict=True) if not value > 0]:
        raise InputError(f"there is no positive weight for {some(bad)}. Give each one, or `drop` it.", KEY)
    if values.max() / WIDEST > values.min():
        raise InputError(f"the largest weight is over {WIDEST:g} times the smallest. Raise the smallest.", KEY)
    values = values / values.max()
    factors = values / values.mean()
    line = f"Multiplied the prior odds of inclusion by factors from {factors.min():.3g} to {factors.max():.3g}."
    return observed._replace(
        account=[*observed.account, line], digest=digest(observed.digest, values), shifts=np.log(factors)
    )


def _by_name(weights: Mapping[Any, float], names: Sequence[str]) -> Array:
    weights = {str(name): weight for name, weight in weights.items()}
    return np.array([weights.get(name, weights.get(SUFFIX.sub("", name), np.nan)) for name in names])

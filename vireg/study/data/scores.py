"""z-scores and a correlation (LD) matrix R as a regression on standardized columns and a standardized response.

A z-score gives its column's correlation with y, r = z/√(z² + n − 2). So XᵀX = nR, Xᵀy = nr and yᵀy = n, and n − 1 rows
remain (Zou et al., 2022). R is replaced by (1 − s)R + sI. If R is the study's own, s only makes up for rounding. If it
is from a panel of other people, s also covers the difference between the two samples.

Even so, with a panel's R the columns together may seem to explain more than all of y, and then no σ² fits. So rows of
pure noise are added, in which X is zero. They leave the likelihood of β as it was, and hold σ² near 1.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.study import statistics
from vireg.study.data import keys
from vireg.study.data.files import arrayfiles, matrices
from vireg.study.data.files.formats import blamed_on, open_table
from vireg.study.data.files.tables import Table
from vireg.study.data.keys import DataSource, File
from vireg.study.data.observed import Observed, digest
from vireg.study.data.training import Origin, Training
from vireg.study.data.weights import weighted
from vireg.study.memory import require_memory
from vireg.study.phrases import numbered, plural, some

NOT_FOR_SCORES = ["response", "response_file", "response_skip", "event", "covariates", "factors", "impute"]
ENTRY_ROUNDING = 1.5e-3  # a correlation kept to three decimals may differ by this much from its mirror image, or from 1
OWN_SHRINKAGES = (1e-6, 8e-6, 4e-5, 2e-4, 0.001, 0.003, 0.01, 0.02, 0.04)  # the last covers some missing genotypes too
EXCESS = 1e-4  # rounding may let p ≥ n columns explain this much more than all of y
STRIP = 64  # rows that are checked at once, in the cache
MATRICES = 5  # of p × p, that are held at once
# With a panel, s = this × (1/n + 1/ld_n). On real genotypes that were split into a study and a panel, in three
# proportions, the z-scores were likeliest under their true effects at 2 to 20, and from 10 on no allele seemed flipped.
PANEL_PEOPLE = 10
PANEL_Z = 2  # a panel's own errors make smaller z-scores look flipped
RAISES, MANY, CLIP = (1, 2, 4), 100, 3.0  # factors on s; the columns that it takes to judge s; a cap on each one's say
SURE = 5  # standard errors from 0, for a panel's correlation
MOST_SHRINKAGE = 0.5
# Bounds on `_misfit`. On real genotypes, true panels passed 2 only beside huge effects. With any clear signal, the same
# z-scores in a random order mostly gave 3 to 9.
DOUBTFUL, GROSS = 2.0, 3.0
SAME_VARIANTS = "both files have the same variants in the same row order, and count the same alleles"
PANEL_WARNING = (
    "Warning: no status or standard error covers the panel's own error. "
    "It can add false signals beside strong ones, and hide close neighbours with opposite effects."
)
MOST_EXPLAINED = 0.1  # of yᵀy, once rows of noise are added


class Variants(NamedTuple):
    names: Array
    z: Array
    scales: Array  # a column's standard deviation over y's, if the standard errors show it


def read_scores(source: DataSource, folder: Path) -> Observed:
    _check_keys(source)
    n, wanted = source.n or 0, [name for name in (source.z, source.beta, source.se, *source.ids) if name]
    table = open_table(source.path(folder), source, "x", wanted, source.ids)
    variants, account = _variants(table, source, n), table.account
    names, ld_file = variants.names, keys.as_file(source.ld)
    with blamed_on("ld", ld_file.file):
        ld, ld_names = _read_ld(ld_file, folder)
        places = _match(table, names, ld_names, len(ld), ld_file, account)
    usable = _usable(variants, places, ld, source, ld_file, account)
    variants, ld = _among(variants, usable), _checked(ld, places[usable], variants.names[usable], account)
    account.append(f"{plural(len(ld), 'z-score')} of {n:,} people; X and y are taken to have variance 1.")

    if source.ld_n == "same":
        variants, data = _with_own_ld(variants, ld, n, account)
    else:
        data = _with_panel(variants, ld, n, source.ld_n, account)
    origin = replace(Origin.of_matrix(None, 0), response="the trait")
    contents = digest(response := digest("scores", data.n, variants.z), data.gram.dense(), data.names)
    observed = Observed(data, account, contents, response, Training.unadjusted(origin, variants.scales))
    if isinstance(source.inclusion_weights, str) and (column := table.lookup(source.inclusion_weights)):
        weights = table.numbers(column, "inclusion_weights", "Name a column of numbers.")
        return weighted(observed, dict(zip(names, weights, strict=True)))
    return observed


def _check_keys(source: DataSource) -> None:
    keys.refuse(source, NOT_FOR_SCORES, "this is a table of z-scores")
    if keys.given(source, ["z", "beta", "se"]) not in (["z"], ["beta", "se"]):
        raise InputError("name the column of z-scores in `z`, or else two columns in `beta` and `se`.", "z")
    needs = {
        "ld": "the file of the variables' correlations",
        "n": "the number of people in the study",
        "ld_n": "`same` if the correlations are of the study's own people, or else the size of the reference panel",
    }
    for key in (key for key in needs if getattr(source, key) is None):
        raise InputError(f"z-scores need `{key}`: {needs[key]}.", f"data.{key}")


def _variants(table: Table, source: DataSource, n: int) -> Variants:
    def column(name: str | None, key: str) -> Array:
        return table.numbers(table.find(name or "", key), key, "Name a column of numbers.")

    if source.ids:
        table.label([table.find(name, "id") for name in source.ids])
    names = np.array(list(table.places()) or numbered(len(table.frame)), dtype=object)
    if source.z:
        return Variants(names, column(source.z, "z"), np.ones(len(names)))
    beta, se = column(source.beta, "beta"), column(source.se, "se")
    for at in np.flatnonzero(se <= 0).tolist():
        raise InputError(f"{table.place(at, source.se or '')} is {se[at]:g}, and must be positive or missing.", "se")
    return Variants(names, beta / se, 1 / (se * np.sqrt((beta / se) ** 2 + n - 2)))


def _read_ld(file: File, folder: Path) -> tuple[Array, list[str] | None]:
    """Rows' names come before columns', which R rewrites."""
    path, labels = file.path(folder), None
    if arrayfiles.is_numpy(path):
        ld, names = matrices.from_arrays(path, missing=True)
    else:
        table = open_table(path, file, "x")
        table.keys = None  # or a message would advise the `skip` of the z-scores' table
        if table.frame.shape[1] == len(table.frame) + 1:
            table.take_labels()
        (ld, names), labels = matrices.from_table(table), table.labels
        if labels is not None and names and sorted(labels) == sorted(names) and tuple(labels) != names:
            ld = ld[:, table.frame.columns.get_indexer(labels)]
    if ld.shape[0] != ld.shape[1]:
        shape = f"{path.name} has {plural(ld.shape[0], 'row')} and {plural(ld.shape[1], 'column')}"
        raise InputError(f"{shape}. It must be a square matrix, as from `plink --r square`.", "file")
    return ld, next((list(own) for own in (labels, names) if own is not None and not _only_count(list(own))), None)


def _only_count(names: list[str]) -> bool:
    """Whether they only count, as R's V1, V2, … and pandas' 0, 1, … do."""
    numbers = [re.sub("^[VXx]", "", name) for name in names]
    return any(numbers == [str(j) for j in range(start, start + len(names))] for start in (0, 1))


def _match(table: Table, names: Array, ld_names: list[str] | None, size: int, file: File, account: list[str]) -> Array:
    """Each variant's row in the LD matrix, or −1 if it has none."""
    if ld_names is None:
        if size != len(names):
            counts = f"{file.file} has {plural(size, 'row')} and {table.source} has {len(names):,}"
            raise InputError(f"{counts}. Give the same variants in the same order, or name the matrix's columns.")
        account.append(f"{file.file} has no names, so its rows are taken to be in the order of {table.source}.")
        return np.arange(size)
    rows = {name: i for i, name in enumerate(ld_names)}
    if len(rows) < size:
        raise InputError(f"{file.file} has the name `{next(a for i, a in enumerate(ld_names) if rows[a] != i)}` twice.")
    places = np.array([rows.get(name, -1) for name in names])
    if not (found := int(np.sum(places >= 0))):
        own = f"{table.source}'s are {some(names, 3)}" if table.labels is not None else f"{table.source} has none"
        raise InputError(f"{file.file} has the names {some(ld_names, 3)}, and {own}. Name their column in `id`.")
    account.append(f"Matched {found:,} of {file.file}'s {plural(size, 'variable')} by name.")
    return places


def _usable(variants: Variants, places: Array, ld: Array, source: DataSource, file: File, account: list[str]) -> Array:
    """Which variants are not dropped, and have a z-score and correlations."""
    if unknown := [name for name in source.drop if name not in variants.names]:
        raise InputError(
            f"no variable is called {some(unknown)}. With z-scores, `drop` names rows by their id.", "drop"
        )
    usable = ~np.isin(variants.names, source.drop)
    undefined = np.isnan(ld.diagonal()) | (np.isnan(ld).sum(axis=0) >= max(len(ld) - 1, 1))  # as for a constant column
    lacks = {"no z-score": np.isnan(variants.z), f"no correlations in {file.file}": (places < 0) | undefined[places]}
    for lack, lacking in lacks.items():
        if len(names := variants.names[usable & lacking]):
            which = f"{plural(len(names), 'variable')} with {lack}: {some(names)}."
            if source.incomplete == "refuse":
                raise InputError(
                    f"found {which} Correct any that are misspelt; `incomplete: drop` leaves them out.", "incomplete"
                )
            account.append(f"Left out {which}")
        usable &= ~lacking
    if not usable.any():
        raise InputError("no variable is left that has both a z-score and correlations.", "file")
    return usable


def _among(variants: Variants, kept: Array) -> Variants:
    return Variants(*(field[kept] for field in variants))


def _checked(ld: Array, places: Array, names: Array, account: list[str]) -> Array:
    """The correlations among these variants, exactly symmetric."""
    require_memory(8.0 * MATRICES * len(places) ** 2, f"checking {len(places):,} variables' correlations", "ld")
    if not np.array_equal(places, np.arange(len(ld))):
        ld = ld.take(places, 0).take(places, 1)

    def refuse(faulty: Array, first: int, fault: str) -> None:
        if faulty.any():
            i, j = np.argwhere(faulty)[0] + (first, 0)
            raise InputError(f"the correlation of {names[i]} and {names[j]} is {ld[i, j]:g}{fault}", "ld")

    symmetric = np.empty(ld.shape)
    for first in range(0, len(ld), STRIP):
        rows, mirrored = ld[first : first + STRIP], ld[:, first : first + STRIP].T.copy()
        own = np.eye(len(rows), len(ld), first, dtype=bool)
        refuse(np.isnan(rows), first, ". Fill it in, or `drop` one of them.")
        refuse(own & (np.abs(rows - 1) > ENTRY_ROUNDING), first, ", not 1. Give correlations, not covariances.")
        refuse(np.abs(rows) > 1 + ENTRY_ROUNDING, first, ", which no correlation can be.")
        refuse(np.abs(rows - mirrored) > ENTRY_ROUNDING, first, ", but not the other way round. Give the whole matrix.")
        symmetric[first : first + STRIP] = (rows + mirrored) / 2
    if len(ld) >= 10 and ld.min() >= 0 and np.count_nonzero(ld) > ld.size / 2:
        account.append("Warning: no correlation in `ld` is negative. It must hold r, and not r².")
    return symmetric


def _with_own_ld(variants: Variants, ld: Array, n: int, account: list[str]) -> tuple[Variants, Data]:
    """A variant that looks flipped is kept, unless no data could give its z-score beside the others."""
    flipped = statistics.flipped(_regression(variants, ld, 0.0, n), noise=1.0)
    least = _least_shrinkage(ld, _correlations(variants.z, n))
    if flipped and not least:
        account.append(
            f"Warning: left out {some(variants.names[flipped])}: the sign is so far against that of correlated "
            "columns that opposite effects cannot explain it. Correct the flipped allele, or check `ld_n`."
        )
        kept = np.delete(np.arange(len(ld)), flipped)
        variants, ld = _among(variants, kept), ld.take(kept, 0).take(kept, 1)
        least = _least_shrinkage(ld, _correlations(variants.z, n))
    elif flipped:
        account.append(statistics.flip_warning(variants.names[flipped]))
    if not least:
        raise InputError(
            "no data could give both these z-scores and these correlations. "
            f"Check `n`, and that {SAME_VARIANTS}. "
            "Only if the correlations are of other people, give their number in `ld_n`.",
            "ld",
        )
    share, explained = least
    if share > OWN_SHRINKAGES[0]:
        account.append(f"Shrank the correlations by {share:.2g}, so that they fit the z-scores.")
    # The z-scores count as rounded too, since those from `beta` and `se` do not show their digits.
    rounding = max(_last_place(ld[:STRIP]), max(_last_place(variants.z), statistics.COARSEST) / np.sqrt(n))
    if share > min(rounding, statistics.COARSEST) * np.sqrt(len(ld)) and share > OWN_SHRINKAGES[0]:
        account.append(
            "Warning: that is more than rounding needs. Were both computed from the same people and alleles? "
            "If the correlations are of other people, give their number in `ld_n`."
        )
    return variants, replace(_regression(variants, ld, share, n), yty=n * max(explained, 1.0))


def _last_place(values: Array) -> float:
    """The unit of the last decimal that they were kept to, or 0 if they have over five."""
    kept = (places for places in range(6) if np.allclose(values, values.round(places), rtol=1e-7, atol=0))
    return next((10.0**-places for places in kept), 0.0)


def _least_shrinkage(ld: Array, r: Array) -> tuple[float, float] | None:
    """At which R is positive definite and X explains no more than all of y; and the share that it then explains."""
    tried = ((share, statistics.explained(_shrunk(ld, share), r)) for share in OWN_SHRINKAGES)
    return next(((share, explained) for share, explained in tried if (1 - share) * explained <= 1 + EXCESS), None)


def _with_panel(variants: Variants, ld: Array, n: int, panel: int, account: list[str]) -> Data:
    r = _correlations(variants.z, n)
    used, share, explained, surprises = _panel_shrinkage(ld, r, n, panel)
    doubts = _doubts(surprises, np.sqrt(n) * r)
    if used is not ld:
        account.append("Set the correlations between unlinked blocks to 0, since the panel's were mostly noise.")
    account.append(f"Shrank the correlations by {share:.2g}, to allow for a panel of {panel:,} other people.")
    account += [PANEL_WARNING, *doubts]
    data = _regression(variants, used, share, n)
    account += statistics.flip_warnings(data, noise=1.0, least_z=PANEL_Z)
    if (rows := round(n * explained / MOST_EXPLAINED)) <= n:
        return data
    account.append(
        f"A panel cannot show σ², so n is raised to {rows - 1:,} to hold it near 1. "
        "The n and log evidence that are reported are not the study's."
    )
    return replace(data, n=rows - 1, yty=float(rows))


def _misfit(surprises: Array) -> float:
    """About 1 if the z-scores at large are as their neighbours predict; 0 if they are too few to tell."""
    return float(np.mean(surprises.clip(-CLIP, CLIP) ** 2)) if len(surprises) >= MANY else 0.0


def _doubts(surprises: Array, z: Array) -> list[str]:
    """A huge signal strains even a good panel. So a refusal also needs the matrix to do worse than no matrix at all."""
    finding = "the z-scores at large disagree with these correlations, even once those are shrunk"
    advice = f"Check that {SAME_VARIANTS}. The panel must be of the study's population."
    if _misfit(surprises) > GROSS and np.median(np.abs(surprises)) > np.median(np.abs(z)):
        raise InputError(f"{finding}. {advice}", "ld")
    return [f"Warning: {finding}, so signals may be false. {advice}"] if _misfit(surprises) > DOUBTFUL else []


def _panel_shrinkage(ld: Array, r: Array, n: int, panel: int) -> tuple[Array, float, float, Array]:
    """The correlations to use, s, the share of y that X then explains, and each z-score standardized given the rest.

    A panel's errors spread over all the z-scores, where they would pass for many small effects. So while the z-scores
    at large stray from what their neighbours predict, the noise between blocks is dropped, and then s is raised, which
    costs more: it blurs close neighbours. A few real effects cannot cause either, being clipped.
    """
    found, shares = None, np.unique(np.minimum(PANEL_PEOPLE * (1 / n + 1 / panel) * np.array(RAISES), MOST_SHRINKAGE))
    for share, used in itertools.product(shares, [ld, *_within_blocks(ld, panel)]):
        if fit := statistics.surprises(_shrunk(used, share), np.sqrt(n) * r):
            found = used, float(share), fit[0] / n, fit[1]
            if _misfit(fit[1]) <= 1 + 2 * np.sqrt(2 / len(r)):
                break
    if found is None:
        raise InputError("these are far from the correlations of any data. Compute all from the same people.", "ld")
    return found


def _within_blocks(ld: Array, panel: int) -> Iterator[Array]:
    """Without the correlations between blocks that no sure one links, unless one block holds nearly all."""
    from scipy.sparse import csgraph, csr_array

    blocks = csgraph.connected_components(csr_array(np.abs(ld) > SURE / np.sqrt(panel)), directed=False)[1]
    if np.bincount(blocks).max() < 0.9 * len(ld):
        yield ld * (blocks == blocks[:, None])


def _correlations(z: Array, n: int) -> Array:
    return z / np.hypot(z, np.sqrt(n - 2))


def _shrunk(ld: Array, share: float) -> Array:
    shrunk = (1 - share) * ld
    np.fill_diagonal(shrunk, 1.0)
    return shrunk


def _regression(variants: Variants, ld: Array, share: float, n: int) -> Data:
    xtx = _shrunk(ld, share)
    xtx *= n
    return Data.from_statistics(xtx, n * _correlations(variants.z, n), n - 1, n, variants.names.tolist())

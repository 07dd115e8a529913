"""Models of the same y, ranked by their evidence, beside the ranking that mean field would have given.

Only `log_evidence` can rank them: `log_z` is normalised by a constant that depends on the prior and on σ². Nor can
one kind of evidence be ranked against another, so each kind has a contest of its own.
"""

from typing import NamedTuple

import numpy as np

from vireg.model.arrays import Array
from vireg.report.groups import Groups, Means
from vireg.report.settings import codes


class Ranking(NamedTuple):
    """For each group. A group without a sound value has the rank NaN."""

    rank: Array  # from 1, within the group's contest
    score: Means
    behind: Means  # the best group's score less this one's, replicate by replicate


def contests(groups: Groups) -> Array:
    """A number shared by the groups that fit different models to the same y; −1 for a group that has no rival."""
    columns = groups.columns
    by_replicate = np.lexsort([columns["replicate"], groups.of])
    earliest = by_replicate[np.cumsum(groups.runs) - groups.runs]
    contest = codes(columns.stored.response[earliest], columns.kind[earliest])
    shaping = [key for key in groups.keys if key != "seed" and key.split(".")[0] not in columns.roles]
    distinct = np.unique(codes(contest, *map(groups.key, shaping)), return_index=True)[1]
    return np.where(np.bincount(contest[distinct])[contest] > 1, contest, -1)


def mixed_kinds(groups: Groups) -> list[str]:
    """The kinds of evidence, if some y was given models of more than one."""
    responses, kinds = groups.columns.stored.response, groups.columns.kind
    return list(dict.fromkeys(kinds)) if codes(responses, kinds).max() > codes(responses).max() else []


def rank(groups: Groups, contest: Array, name: str) -> Ranking:
    """By a column's mean over those replicates in which every ranked rival has a sound value."""
    columns = groups.columns
    values = np.where(contest[groups.of] < 0, np.nan, columns.sound(name))
    errors = np.nan_to_num(columns.errors.get(name, np.zeros(len(columns))))
    heat = codes(contest[groups.of].tolist(), columns["replicate"].tolist())  # the runs that are compared directly
    rivals = np.bincount(contest + 1, groups.average(values).runs > 0)[contest + 1]
    values[np.bincount(heat, np.isfinite(values))[heat] < rivals[groups.of]] = np.nan
    score = groups.average(values, errors)

    order = np.lexsort([-score.mean, contest])
    place = np.empty(len(groups))
    place[order] = np.arange(len(groups)) - np.searchsorted(contest[order], contest[order]) + 1
    place[score.runs == 0] = np.nan

    leads = place[groups.of] == 1
    top, top_error = np.full((2, len(columns)), np.nan)
    top[heat[leads]], top_error[heat[leads]] = values[leads], errors[leads]
    behind = groups.average(top[heat] - values, np.where(leads, 0.0, np.hypot(errors, top_error[heat])))
    return Ranking(place, score, behind)

"""What a paper calls vireg's columns, methods and settings. LaTeX tables and figures share these words.

Text here is marked up: what stands between dollar signs is mathematics, in the part of LaTeX that Matplotlib knows too.
"""

import re
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.report.mathematics import with_formulas
from vireg.report.settings import method_label
from vireg.study.phrases import suggest

Labels = Mapping[str, str]  # the user's own text for some columns
NO_LABELS: Labels = MappingProxyType({})
Escape = Callable[[str], str]

SOURCES = {"post": "posterior", "nmf": "mean field", "auto": "estimate", "outside": "outside fit"}
STATISTICS = {
    "amp_mse": "MSE of AMP",
    "mse": "MSE",
    "distance": "squared distance",
    "zeros": "share of zeros",
    "coverage_nonzero": "coverage of non-zeros",
    "coverage": "coverage",
    "power": "power",
    "fdr": "FDR",
    "sd": "SD",
    "se": "standard error",
    "seconds": "time (s)",
    "log_evidence": r"$\log p(y \mid X)$",
    "sigma2": r"$\sigma^2$",
}
# A method's own columns, by their endings, with its log Z in place of the @.
COMPARISONS = {
    "": "$@$",
    "_per_p": "$@/p$",
    "_abs_error_per_p": r"$|\log Z - @|/p$",
    **dict.fromkeys(["_error", "_gap"], r"$\log Z - @$"),
    **dict.fromkeys(["_error_per_p", "_gap_per_p"], r"$(\log Z - @)/p$"),
}
MEAN_FIELD = r"\log Z_{\mathrm{MF}}"
HEADINGS = {
    "gap": COMPARISONS["_gap"].replace("@", MEAN_FIELD),
    "gap_per_p": COMPARISONS["_gap_per_p"].replace("@", MEAN_FIELD),
    **{name: f"${name}$" for name in ("p", "n")},
    **{name: STATISTICS[name] for name in ("sigma2", "log_evidence")},
    "true_sigma2": r"true $\sigma^2$",
    "n_formula": "regime",
    "n_per_p": "$n/p$",
    "auto": r"$\log Z$",
    "log_z": r"$\log Z$",
    "log_z_se": r"standard error of $\log Z$",
    "log_z_per_p": r"$(\log Z)/p$",
    "free_energy": "$F_p$",
    "limit": r"$\lim\, (\log Z)/p$",
    "replica": r"$\lim\, F_p$",
    "nmf_log_evidence": "ELBO",
    "gap_bound": "bound on the gap",
    "conditional_gap_per_p": rf"$({MEAN_FIELD} - M(b))/p$",
    "tr_a2_per_p": r"$\mathrm{tr}(A^2)/p$",
    "a_norm": r"$\Vert A \Vert_2$",
    "a_row_sum": r"$\Vert A \Vert_\infty$",
    "nmf_optima": "optima",
    "truth": r"$\beta_0$",
    "prior.slab.sd": "slab SD",
}
# The names that stand in titles, notes and settings, where they are not plain English already.
WORDS = {
    **{name: name.upper() for name in ("tap", "ep", "ais", "sis")},
    **{name: SOURCES[name] for name in ("nmf", "auto")},
    **{name: name.title() for name in ("gaussian", "bernoulli", "rademacher", "laplace")},
    **{name: STATISTICS[name] for name in ("mse", "fdr", "sd", "coverage_nonzero")},
    "anova": "ANOVA",
    "spike_slab": "spike-and-slab",
    "student_t": "Student $t$",
    "not_converged": "not converged",
    "log Z": r"$\log Z$",
    "gap/p": "gap/$p$",
    "tr(A²)/p": HEADINGS["tr_a2_per_p"],
    "‖A‖": HEADINGS["a_norm"],
    "σ²": HEADINGS["sigma2"],
}
_NAMES = "|".join([r"student_t [\d.]+", *map(re.escape, WORDS), r"(?:design|prior|signal)(?:\.\w+)+"])
_WORD = re.compile(rf"(?<![\w./\\-])({_NAMES})(?![\w/\\-]|\.\w)")  # and not within a file's name


class Heading(NamedTuple):
    """What is measured, and under which law, if others stand beside it."""

    quantity: str
    source: str = ""

    def __str__(self) -> str:
        return f"{self.quantity}, {self.source}" if self.source else self.quantity


def heading(name: str, labels: Labels) -> Heading:
    if name in labels or name in HEADINGS:
        return Heading(labels.get(name) or HEADINGS.get(name, ""))
    # A results file may hold a plug-in that is not loaded, whose name shows only by what follows it.
    unloaded = re.fullmatch(rf"(\w+?)(?:_abs_error_per_p|_(?:error|gap)(?:_per_p)?|_(?:{'|'.join(STATISTICS)}))", name)
    for method in [*sorted([*METHODS, *SOURCES], key=len, reverse=True), *(unloaded.groups() if unloaded else ())]:
        ending = name.removeprefix(method)
        if name.startswith(method) and ending in COMPARISONS:
            return Heading(COMPARISONS[ending].replace("@", _log_z(method)))
        if name.startswith(f"{method}_"):
            return Heading(STATISTICS.get(ending[1:]) or _plain(ending[1:]), source(method, labels))
    return Heading(_plain(name))


def source(method: str, labels: Labels) -> str:
    """The name of a method, or of the posterior, beside its statistics."""
    return labels.get(method) or SOURCES.get(method) or method_label(method).replace("_", " ")


def _log_z(method: str) -> str:
    subscript = r"\,".join(re.findall("[A-Za-z0-9]+", method_label(method)))
    return MEAN_FIELD if method == "nmf" else rf"\log Z_{{\mathrm{{{subscript}}}}}"


def _plain(name: str) -> str:
    """A key without its section, as `correlation` for design.correlation."""
    parts = re.split("[._ ]", re.sub(r"^(design|prior|data)\.", "", name))
    return " ".join(WORDS.get(part, part) for part in parts)


def typeset(marked: str, escape: Escape) -> str:
    """Mathematics as it is, and the rest escaped. A lone dollar sign is text."""
    parts = re.split(r"(\$[^$]+\$)", marked)
    return "".join(part if index % 2 else escape(part) for index, part in enumerate(parts))


def prose(text: str, escape: Escape) -> str:
    """A title, a note or a setting's value, which is not marked up, in a paper's words."""
    return "".join(
        typeset(_translated(part), escape) if index % 2 else with_formulas(part, escape)
        for index, part in enumerate(_WORD.split(text))
    )


def _translated(word: str) -> str:
    if word.startswith("student_t "):
        return f"Student $t_{{{word.split()[1]}}}$"
    return WORDS.get(word) or _plain(word)


def check_labels(labels: Labels, names: Collection[str]) -> None:
    for name in labels:
        if name not in (*names, "post"):
            raise InputError(f"--label names `{name}`, but there is no such column. {suggest(name, list(names))}")

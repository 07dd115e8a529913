"""`family: binomial`: what it asks of the config and of the data, and the data as the logistic model sees them."""

from dataclasses import replace

from vireg.model.outcomes import Outcomes
from vireg.study.data import Observed
from vireg.study.data.observed import digest
from vireg.study.phrases import some
from vireg.study.syntax.fields import Refusal

MOST_ENTRIES = 5e8  # of a simulated X, which has to be held in full: 4 GB


def as_binomial(observed: Observed, chosen: bool) -> Observed:
    """`chosen` says that the response's two values chose the family, and the user did not."""
    binary, training = observed.binary, observed.training
    if observed.arrays is None:
        raise _refusal(
            "needs the rows themselves, since summary statistics and z-scores do not determine a logistic fit"
        )
    if binary is None:
        values = observed.levels
        found = f"only {values[0]:g}" if len(values) == 1 else f"more, such as {some([f'{x:g}' for x in values])}"
        raise _refusal(f"needs a response with two values, and `{training.response}` has {found}")
    rows = Outcomes(observed.arrays[0], binary.y, binary.z)
    if training.independent:
        _check_separation(rows, observed)
    events, n = int(binary.y.sum()), len(binary.y)
    reason = "`{}` has two values, so the model is logistic" if chosen else "The model for `{}` is logistic"
    line = f"{reason.format(training.response)}: the event is {binary.event}, in {events:,} of {n:,} rows."
    account = [binary.reworded.get(each, each) for each in observed.account]
    if not (training.rows or binary.z.size):
        account.append("There is no intercept; `intercept: true` adds one.")
    return observed._replace(
        data=replace(observed.data, n=n, outcomes=rows),
        account=[*account, line, *(["Set `family: gaussian` for a linear model."] if chosen else [])],
        digest=digest(observed.digest, "binomial"),
        response_digest=digest(observed.response_digest, "binomial"),  # a probability is not ranked against a density
        binary=None,
    )


def check_size(p: int, n: int) -> None:
    if n * p > MOST_ENTRIES:
        limit = f"n × p can be at most {MOST_ENTRIES:.0e}, not {n * p:.1e}"
        raise Refusal(f"under `family: binomial`, X is held in full, so {limit}.", ("n",))


def _check_separation(rows: Outcomes, observed: Observed) -> None:
    from vireg.study.data.coding import coded_names  # which loads pandas

    training = observed.training
    if len(columns := rows.separating()):
        coded = coded_names(training.inputs[: training.covariates], training.levels, training.intercept)
        names = [coded[training.independent[j - training.intercept]] for j in columns if j >= training.intercept]
        subject = f"`{names[0]}` separates" if len(names) == 1 else f"together, {some(names)} separate"
        raise Refusal(
            f"{subject} the two classes, wholly or in some rows, so under a flat prior there is no posterior. Leave "
            "it out of `covariates`, so that it has the predictors' prior, or set it aside with `drop`.",
            ("data", "covariates"),
        )


def _refusal(reason: str) -> Refusal:
    return Refusal(f"`binomial` {reason}.", ("family",))

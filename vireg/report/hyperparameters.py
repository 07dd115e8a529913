"""Unknown hyperparameters in words: the model, the verdict on mean field's choice, and the kinds of evidence."""

from collections.abc import Sequence
from typing import Any

from vireg.inference.unknowns.choice import CHOICE_COST, judge_choice
from vireg.report.columns import Columns
from vireg.report.formats import wrap
from vireg.report.numbers import nats
from vireg.report.settings import label

NAMED = 3  # hyperparameters in the verdict
SPARSE = (
    "Model: each effect is 0 or normal. Integrated out: the share that are not 0 (log-uniform on [1/2p, 1]), the share "
    "of y's variance that the prior expects them to explain (uniform) and σ² (∝ 1/σ²)."
)
SPARSE_LOGISTIC = (
    "Model: each effect on the log odds is 0 or normal. Integrated out: the share that are not 0 (log-uniform on "
    "[1/2p, 1]) and the share of latent variance that the prior expects them to explain (uniform)."
)
REMARKS = {"prior.explained": "what the prior expects, not a heritability"}
KINDS = {
    "improper": "under `sigma2: unknown` it has an arbitrary constant",
    "fitted": "a maximum under `fit` pays nothing for its freedom",
}
OPENINGS = {
    "off": "Mean field's choice of the hyperparameters is off",
    "borderline": "Mean field's choice of the hyperparameters is borderline",
    "harmless": "Mean field's choice of the hyperparameters does little harm",
    "unmeasured": "The cost of mean field's choice of the hyperparameters could not be measured",
}


def model(config: dict[str, Any]) -> list[str]:
    """What a named model stands for."""
    if config["prior"]["kind"] != "sparse":
        return []
    return [wrap(SPARSE_LOGISTIC if config.get("family") == "binomial" else SPARSE)]


def ranked_apart(kinds: Sequence[str]) -> str:
    reasons = " and ".join(reason for word, reason in KINDS.items() if any(word in kind for kind in kinds))
    return f"These models have different kinds of evidence ({'; '.join(kinds)}), which are ranked apart: {reasons}."


def choice(columns: Columns, row: int) -> list[str]:
    """Sentences on one run, if it has unknowns."""
    config = columns.stored.settings[columns.stored.setting[row]].config
    if not (keys := config.get("unknowns", {}).get("keys")):
        return []
    true, naive = ({key: float(columns[f"{source}_{key}"][row]) for key in keys} for source in ("post", "nmf"))
    found = judge_choice(true, naive, columns[CHOICE_COST][row], columns[f"{CHOICE_COST}_se"][row])
    text = OPENINGS[found.finding]
    if found.finding != "unmeasured":
        measurable = found.cost > max(2 * found.se, 0.005)
        text += (
            f": it costs {nats(found.cost, found.se)} of true evidence" if measurable else ": it has no measurable cost"
        )
    apart = [] if found.finding == "harmless" else found.apart[:NAMED]
    if not apart:
        return [f"{text}."]
    chosen = " and ".join(f"{label(key)} = {naive[key]:.3g}" for key in apart)
    right = " and ".join(f"{true[key]:.3g}" for key in apart)
    return [f"{text}. It chooses {chosen}, where the true evidence gives {right}."]

"""The settings of a results file: the keys in which they differ, and words for what they share."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from vireg.inference.table import METHODS
from vireg.model.arrays import Array
from vireg.study.store.stored import Described

N_FORMULA = "n_formula"  # a swept `n` as typed, which tells n = 2p from n = p² across values of p
NOT_SETTING = {"methods", "replicates", "statistics", "unknowns"}
UNSAID = [("uniform", "low", -1), ("uniform", "high", 1), ("normal", "mean", 0)]
PHRASES = {("gaussian", "entries"): "{} entries", ("spectrum", "eigenvalues"): "spectrum {}"}  # for a lone key
LONGEST_KEY = 26  # characters
LABELS = {
    "sigma2": "σ²",
    "true_sigma2": "true σ²",
    N_FORMULA: "n as",
    "n_per_p": "n/p",
    "nmf_per_p": "nmf/p",
    "log_z": "log Z",
    "log_z_per_p": "log Z/p",
    "log_evidence": "log evidence",
    "nmf_log_evidence": "nmf evidence",
    "free_energy": "free energy",
    "gap_per_p": "gap/p",
    "gap_bound": "gap bound",
    "conditional_gap_per_p": "(nmf − M(b))/p",
    "tr_a2_per_p": "tr(A²)/p",
    "a_norm": "‖A‖",
    "a_row_sum": "row sum",
    "nmf_slack": "bound's slack",
    "nmf_slack_per_p": "slack/p",
    "nmf_optima": "optima",
    "choice_cost": "cost of nmf's choice",
}
METHOD_LABELS = {
    "_per_p": "{}/p",
    "_error": "{} error",
    "_error_per_p": "{} error/p",
    "_abs_error_per_p": "|{} error|/p",
    "_gap": "{} gap",
    "_gap_per_p": "{} gap/p",
}


class Label(str):
    """A key's or a column's name as people read it. It keeps the name, by which a format may choose other words."""

    name: str


def label(name: str) -> Label:
    text = Label(_wording(name))
    text.name = name
    return text


def _wording(name: str) -> str:
    endings = [ending for ending in METHOD_LABELS if name.endswith(ending)]
    if endings and name not in LABELS:
        ending = max(endings, key=len)
        return METHOD_LABELS[ending].format(method_label(name.removesuffix(ending)))
    return LABELS.get(name, name)


def method_label(name: str) -> str:
    return (name in METHODS and METHODS[name].label) or name


def differing_keys(settings: Sequence[Described]) -> dict[str, list[Any]]:
    """Each swept key and each other key that differs, with its value in every setting. p and n come last."""
    configs = [setting.config for setting in settings]
    swept = dict.fromkeys(key for setting in settings for key in setting.swept)
    keys = {key: [_look_up(setting, key) for setting in settings] for key in swept}

    def descend(name: str, values: list[Any]) -> None:
        if name in keys or values.count(values[0]) == len(values):
            return
        if all(isinstance(value, dict) and value.get("kind") == values[0].get("kind") for value in values):
            for key in dict.fromkeys(key for value in values for key in value):
                descend(f"{name}.{key}", [value.get(key) for value in values])
        else:
            keys[name] = values

    # A method's options count only where they are swept.
    ignored = {*NOT_SETTING, *METHODS, *(method for config in configs for method in config.get("methods", ()))}
    for name in dict.fromkeys(key for config in configs for key in config if key not in ignored):
        descend(name, [config.get(name) for config in configs])
    if "true_sigma2" not in swept and all(c.get("true_sigma2", c["sigma2"]) == c["sigma2"] for c in configs):
        keys.pop("true_sigma2", None)
    typed = [setting.swept.get("n") for setting in settings]
    if any(isinstance(value, str) for value in typed):
        keys[N_FORMULA] = [None if value is None else words(value) for value in typed]
    order = [key for key in keys if key not in ("p", "n")] + [key for key in ("p", "n") if key in keys]
    return {key: [flat(key, value) for value in keys[key]] for key in order}


def _look_up(setting: Described, key: str) -> Any:
    value: Any = setting.config
    for part in key.split("."):
        if not isinstance(value, dict) or part not in value:
            return setting.swept.get(key)
        value = value[part]
    return value


def flat(key: str, value: Any) -> Any:
    if key.endswith("digest") and value:
        return value[:8]
    return words(value) if isinstance(value, dict | list) else value


def codes(*columns: Sequence[Any] | Array) -> Array:
    """A number for each distinct row of the columns, counting from 0 in the order first met."""
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(row, len(seen)) for row in zip(*columns, strict=True)], np.intp)


def words(value: Any) -> str:
    """A config's value on one line. Values that differ get words that differ."""
    if isinstance(value, dict):
        kind, keys = value.get("kind", ""), [key for key in value if key != "kind"]
        if (kind, *keys) in PHRASES:
            return PHRASES[kind, keys[0]].format(words(value[keys[0]]))
        return f"{kind}{_details(value)}" if kind else _details(value)[2:-1]
    if isinstance(value, list):
        return f"[{', '.join(map(words, value))}]"
    if isinstance(value, float):
        return f"{value:.12g}"
    return "–" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _details(section: dict[str, Any]) -> str:
    kind = section.get("kind", "")
    said = [
        f"{key} {words(flat(key, value))}"
        for key, value in section.items()
        if key != "kind" and value is not None and (kind, key, value) not in UNSAID
    ]
    return f" ({', '.join(said)})" if said else ""


def short_names(values: Iterable[Any]) -> dict[Any, str]:
    """A name for each long text among the values: its first word, numbered where that is not enough."""
    texts = {value: re.split("[ (]", value)[0][:16] for value in values if isinstance(value, str)}
    shared = Counter(texts.values())
    long = [text for text in texts if len(text) > LONGEST_KEY]
    return {
        text: texts[text] if shared[texts[text]] == 1 and texts[text].isidentifier() else f"{texts[text]}… #{index}"
        for index, text in enumerate(long, 1)
    }


def caption(config: dict[str, Any], without: Sequence[str] = ()) -> list[str]:
    """A setting in words, a phrase for each part, leaving out some dotted keys."""

    def shared(section: dict[str, Any], prefix: str) -> dict[str, Any]:
        return {
            key: shared(value, f"{prefix}{key}.") if isinstance(value, dict) else value
            for key, value in section.items()
            if prefix + key not in without and not key.endswith("digest") and value is not False and value != []
        }

    kept, phrases = shared(config, ""), []
    if "design" in kept:
        phrases.append(words(kept["design"]))
    if "data" in kept:
        model = {key: kept["data"].get(key) for key in ("response", "covariates", "standardize")}
        phrases.append(PurePath(kept["data"].get("file", "observed data")).name + _details(model))
    if "prior" in kept:
        phrases.append(f"{kept['prior'].get('kind', '')} prior{_details(kept['prior'])}")
    if kept.get("signal", "prior") != "prior":
        phrases.append(f"signal {words(kept['signal'])}")
    if kept.get("family") == "binomial":
        phrases.append(
            "logistic" + (f", true intercept {kept['true_intercept']:g}" if "true_intercept" in kept else "")
        )
    if kept.get("sigma2") is not None:
        phrases.append(f"σ² = {noise:g}" if isinstance(noise := kept["sigma2"], int | float) else f"σ² {words(noise)}")
    if "true_sigma2" in kept and kept["true_sigma2"] != config["sigma2"]:
        phrases.append(f"true σ² = {kept['true_sigma2']:g}")
    phrases += [f"{key} = {kept[key]}" for key in ("p", "n", "seed") if kept.get(key)]
    return phrases

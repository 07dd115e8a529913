"""What to try where no method gave a log Z that can be trusted. It is chosen here, where all the results are known."""

from collections.abc import Mapping

import numpy as np

from vireg.inference.answers import Answers
from vireg.inference.table import METHODS
from vireg.model.problem import Setting

REFUTED = ("under_bound", "over_bound", "differs_from_exact", "outdone")  # more of the same would err in the same way


def remedy(asked: Mapping[str, Answers], setting: Setting) -> str:
    """One step that has not been tried: a further method, or else more time for one. "" if none is left."""
    if any(answers.has("rounding").all() for answers in asked.values()):
        return ""  # every method would lose as much, and the note has the remedy
    known = {name: answers for name, answers in asked.items() if name in METHODS}
    tried = {*asked, *(route for name in known for route in METHODS[name].routes)}
    if any(answers.has("annealed").any() for answers in asked.values()):  # a method fell back on it
        tried.add("ais")
    untried = [
        method
        for name, method in METHODS.items()
        if method.suits and name not in tried and method.variant(setting).applies(setting) is True
    ]
    untried = [method for method in untried if not any(method.name in other.routes for other in untried)]
    if untried:
        useful = [name for name, answers in known.items() if answers.sound.any()]
        reasons = "; ".join(f"{method.name} {method.suits}" for method in untried)
        names = ",".join([*useful, *(method.name for method in untried)])
        return f"To settle log Z, run with --set methods={names} ({reasons})."
    # Samplers err low far more often than high, so the highest is the likeliest to have seen every mode.
    for name, answers in sorted(known.items(), key=lambda pair: -np.nanmax(pair[1].value, initial=-np.inf)):
        if "budget" in METHODS[name].options and ((answers.status == "unreliable") & ~answers.has(*REFUTED)).any():
            return f"To settle log Z, try a larger {name}.budget."
    return ""

"""From a checked config to the Setting that it describes."""

from dataclasses import replace
from typing import Any

from vireg.methods.method import on_sphere
from vireg.model.outcomes import GAUSSIAN
from vireg.model.problem import Setting
from vireg.study.config.degenerate import check_noise
from vireg.study.config.designs import DesignSection, Size
from vireg.study.config.models import build_model, build_signal, evaluate
from vireg.study.config.priors import PriorSection
from vireg.study.config.schema import Config
from vireg.study.config.statistics import check_statistics
from vireg.study.data import Observed, residual_variance
from vireg.study.syntax.fields import Refusal
from vireg.study.syntax.formulas import Expression


def noise(config: Config, p: int, n: int) -> Any:
    """`sigma2`, with a formula worked out."""
    if isinstance(config.sigma2, Expression):
        return evaluate(config.sigma2, ("sigma2",), p, n)
    return config.sigma2 or 1.0


def build_design(section: DesignSection, inputs: dict[str, Any], size: Size) -> Any:
    """A design from a file travels with its runs, so that its matrix is checked and factored once."""
    return inputs["design"] if inputs else section.build(size)


def build_setting(full: dict[str, Any], inputs: dict[str, Any]) -> Setting:
    """The model that a run's `config` and `inputs` describe."""
    config = Config.model_validate(
        {
            key: value
            for key, value in full.items()
            if key in Config.model_fields and key != "data" and value is not None
        }
    )
    design = build_design(config.design, inputs, Size(full["p"], full["n"])) if config.design else None
    return weighted(setting_of(config, full, design), inputs.get("data"))


def weighted(setting: Setting, observed: Observed | None) -> Setting:
    if observed is None or observed.shifts is None:
        return setting
    if on_sphere(setting) or not 0 < setting.prior.spike < 1:
        message = "needs a prior under which a coefficient may or may not be 0, such as `sparse` or `spike_slab`."
        raise Refusal(message, ("data", "inclusion_weights"))
    return replace(setting, shifts=observed.shifts)


def setting_of(config: Config, full: dict[str, Any], design: Any = None) -> Setting:
    p, n, signal = full["p"], full["n"], config.signal
    sigma2 = float(full["sigma2"]) if isinstance(full["sigma2"], int | float) else config.sigma2 or 1.0
    standardized = full.get("data", {}).get("standardize", False)
    prior, sigma2, unknowns = build_model(config.prior, sigma2, p, n, standardized, config.family)
    if isinstance(signal, PriorSection):
        signal = build_signal(signal, full.get("true_sigma2", 1.0), p, n)
    signal, statistics = None if signal == "prior" else signal, dict(config.statistics)
    return Setting(
        prior, sigma2, p, n, design, signal, full.get("true_sigma2"), statistics, unknowns=unknowns, **_family(config)
    )


def _family(config: Config) -> dict[str, Any]:
    return {"family": config.family or GAUSSIAN, "true_intercept": config.true_intercept}


def observed_setting(config: Config, observed: Observed, standardized: bool, has_truth: bool = False) -> Setting:
    """The model for data that came from memory."""
    data, p = observed.data, len(observed.data.xty)
    sigma2 = residual_variance(observed) if config.sigma2 == "residual" else noise(config, p, data.n)
    prior, sigma2, unknowns = build_model(config.prior, sigma2, p, int(data.n), standardized, config.family)
    if unknowns:
        check_noise(unknowns, p, data.n, data)
    setting = Setting(
        prior, sigma2, p, data.n, statistics=dict(config.statistics), unknowns=unknowns, **_family(config)
    )
    check_statistics(setting, observed=not has_truth)
    return weighted(setting, observed)

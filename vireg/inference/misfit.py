"""A warning where the residuals plainly contradict σ². The methods would agree on such a model, to no purpose."""

from dataclasses import replace

from vireg.methods.method import is_binomial
from vireg.methods.result import SOUND, Note, Result
from vireg.model.problem import Problem


def with_misfit(problem: Problem, result: Result) -> Result:
    """Under the model, ‖y − Xβ‖²/σ² at a posterior draw is χ² with n degrees of freedom.

    At the posterior mean it is less, but never less than the least-squares value, which is χ² with n − p. The limits
    lie where those laws have tails under 10⁻⁶, and far enough out that a σ² which is roughly right passes.
    """
    setting = problem.setting
    if setting.design or setting.unknowns or is_binomial(setting):
        return result
    if result.status not in SOUND or "mean" not in result.coefficients:
        return result
    mean, n, total = result.coefficients["mean"], problem.n, problem.data.yty / problem.sigma2
    residual = total - mean @ (2 * problem.h - problem.given_coupling @ mean - problem.d * mean)
    rounding = 1e-7 * total  # summary statistics may come in single precision
    if residual - rounding > 2 * n + 40:
        cause = "σ² is too small, or the prior keeps the coefficients from fitting"
    elif residual + rounding < (n - problem.p) / 4 - 10:
        cause = "σ² is too large"
    else:
        return result
    text = f"the data contradict this model, for the mean squared residual is {max(residual, 0) / n:.2g} times σ²"
    return replace(result, notes=[*result.notes, Note("misfit", f"{text}: {cause}")])

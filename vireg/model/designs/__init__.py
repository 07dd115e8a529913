"""Designs: laws for X, each able to draw XᵀX, Xᵀy and yᵀy exactly in law, where possible without forming X.

Those that Mukherjee & Sen (2022, §2.4) take to the limit also give the functions that describe XᵀX as p → ∞: the
diagonal tends to ψ(i/p), and p times the rest to W(i/p, j/p).
"""

from vireg.model.designs.base import Design, Kernel
from vireg.model.designs.bernoulli import Bernoulli
from vireg.model.designs.given import Anova, Fixed, Spectrum
from vireg.model.designs.rows import Gaussian, Spiked

__all__ = ["Anova", "Bernoulli", "Design", "Fixed", "Gaussian", "Kernel", "Spectrum", "Spiked"]

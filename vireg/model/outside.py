"""A fit that was made by another program."""

from dataclasses import dataclass

from vireg.model.arrays import Array


@dataclass(frozen=True, eq=False)
class OutsideFit:
    """With a slab it is a product law: β_j is 0 with chance 1 − inclusion_j, and else N(slab_mean_j, slab_sd_j²).

    The slab is in the model's units. It is NaN for a column that has none, since nothing was left of it to standardize.
    """

    inclusion: Array
    slab_mean: Array | None = None
    slab_sd: Array | None = None

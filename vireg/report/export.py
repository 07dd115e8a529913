"""Posterior draws as files for other programs: CSV, or the netCDF that ArviZ calls InferenceData."""

import io
from pathlib import Path

import numpy as np

from vireg.errors import InputError
from vireg.methods.result import Draws
from vireg.model.arrays import Array
from vireg.report.formats import save, to_csv


def write_draws(draws: Draws, names: Array, out: Path) -> None:
    if (writer := {".csv": _csv, ".nc": _netcdf}.get(out.suffix.lower())) is None:
        raise InputError(f"{out}: a file of draws must end in .csv or .nc.", "out")
    save(writer(draws, names), out)


def _csv(draws: Draws, names: Array) -> bytes:
    """A column a coefficient, and then one for each unknown, which gives way to a coefficient of its name."""
    header = dict.fromkeys(names, np.empty(0))
    for key in draws.unknowns:
        while key in header:
            key += "_"
        header[key] = np.empty(0)
    content = io.BytesIO()
    content.write(to_csv(header).encode(errors="replace"))
    # Twelve digits are far more than a draw means, and print three times as fast as all seventeen.
    np.savetxt(content, np.column_stack([draws.states, *draws.unknowns.values()]), "%.12g", ",")
    return content.getvalue()


def _netcdf(draws: Draws, names: Array) -> bytes:
    import h5netcdf
    import h5py

    content, (count, p) = io.BytesIO(), draws.states.shape
    with h5netcdf.File(content, "w") as file:
        group = file.create_group("posterior")
        group.attrs["inference_library"] = "vireg"
        group.dimensions = {"chain": 1, "draw": count, "coefficient": p}
        group.create_variable("chain", ("chain",), data=np.arange(1))
        group.create_variable("draw", ("draw",), data=np.arange(count))
        labels = np.array([name.replace("\0", r"\x00") for name in names], object)
        group.create_variable("coefficient", ("coefficient",), h5py.string_dtype(), labels)
        mostly_zero = 2 * np.count_nonzero(draws.states) < draws.states.size
        options = {"compression": "gzip", "compression_opts": 1} if mostly_zero else {}
        group.create_variable("beta", ("chain", "draw", "coefficient"), data=draws.states[None], **options)
        for key, values in draws.unknowns.items():
            group.create_variable(key, ("chain", "draw"), data=values[None])
    return content.getvalue()

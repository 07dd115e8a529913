"""What format version 2 added comes back from parts and from the file."""

import json
import zlib
from dataclasses import replace

import made_up
import numpy as np
import pytest
from scipy.sparse import csr_array

from vireg.methods.result import Draws, Note, Result
from vireg.study import store
from vireg.study.records import Outcome
from vireg.study.store import ledger, parts
from vireg.study.store.packing import restore_draws


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("form", [np.array, csr_array])
def test_notes_tracebacks_and_draws_are_read_back(tmp_path, merged, form):
    run, states = made_up.run(methods=["ais"]), [[0.0, 1.5, 0], [-2, 0, 0]]
    run = replace(run, tasks=(replace(run.tasks[0], role="estimate"),))
    draws = Draws(form(states), np.array([0.25, 0.75]), np.array([4, 7]), {"sigma2": np.array([1.0, 2])}, normal=True)
    result = Result("ok", 1.0, notes=[Note("slow", "σ² is small", "info")], draws=draws, traceback="line 1\nline 2")
    store.merge(path := tmp_path / "results.h5")
    made_up.save(path, run, Outcome({run.tasks[0].key: result}))
    if merged:
        store.merge(path)
    record = {name: column[0] for name, column in store.load([path], {run.key}, ["draws"]).items()}
    assert json.loads(record["notes"]) == [["slow", "σ² is small", "info"]]
    assert (record["role"], record["traceback"]) == ("estimate", result.traceback)
    found = restore_draws(record["draws"], 3)
    assert type(found.states) is type(draws.states)
    np.testing.assert_equal(found.states @ np.eye(3), states)
    np.testing.assert_equal(vars(found) | {"states": None}, vars(draws) | {"states": None})


def test_a_part_that_version_1_left_is_merged(tmp_path):
    store.merge(path := tmp_path / "results.h5")
    made_up.save(path, made_up.run(), made_up.outcome(made_up.run()))
    (part,) = parts.folder(path).iterdir()
    header, _, numbers = part.read_bytes()[8:].partition(b"\n")
    old = [{name: record[name] for name in record.keys() - ledger.ADDED} for record in json.loads(header)]
    body = json.dumps(old).encode() + b"\n" + numbers
    part.write_bytes(b"%08x" % zlib.crc32(body) + body)
    store.merge(path)
    assert store.read([path]).details[0].coefficients["ais"]["mean"].tolist() == [2, 3, 4]

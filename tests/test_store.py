"""The results file: what goes in comes out, and nothing that is there is lost."""

import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import h5py
import numpy as np
import pytest
import xarray
from made_up import fill, outcome, run, save

from vireg.errors import InputError
from vireg.methods.result import Note, Result
from vireg.study import store
from vireg.study.records import Outcome
from vireg.study.store import ledger, parts
from vireg.study.store.stored import Stored


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.h5"


def values(stored, method="ais"):
    return stored.methods[method].value.tolist()


@pytest.mark.parametrize("route", ["memory", "part", "merged"])
def test_everything_is_read_back(path, route):
    names = ("=A1", "a|b", "x_1%", "é\n\0/", *(f"rs{i:040}" for i in range(5996)))
    asked = run(p=6000, methods=("limit", "nmf", "ais"), seed=2**128 - 1)
    rng = np.random.default_rng(0)
    truth, mean, optimiser = rng.normal(size=6000), rng.normal(size=6000), rng.normal(size=(4, 3)).T
    results = [
        Result("ok", 0.2, arrays={"optimiser": optimiser, "none": np.empty((0, 2))}),
        Result(
            "not_converged",
            -np.inf,
            notes=[Note("made_up", "σ² is small")],
            columns={"certified": True},
            coefficients={"mean": mean},
        ),
        Result("imprecise", 1 / 3, 0.01, statistics={"a/b": 0.5, ".": 2, "mse": np.nan}, seconds=4.0),
    ]
    made = replace(outcome(asked), truth=truth, names=names)
    made = replace(made, results={task.key: result for task, result in zip(asked.tasks, results, strict=True)})
    store.merge(path)
    save(path, asked, made)
    if route == "merged":
        store.merge(path)
    stored = Stored.from_outcomes([(asked, made)]) if route == "memory" else store.read([path])

    assert stored.settings[stored.setting[0]].config == asked.config
    assert [column[0] for column in stored.scales] == [-2, 7, 60000, 6000, 0.5]
    nmf, ais, limit = stored.methods.values()
    assert (nmf.status[0], nmf.value[0], nmf.note[0]) == ("not_converged", -np.inf, "σ² is small")
    assert (nmf.columns, nmf.statistics, limit.value) == ({"certified": [1]}, {}, [0.2])
    assert (ais.value, ais.se, ais.seconds, ais.statistics) == ([1 / 3], [0.01], [4], {"a/b": [0.5], ".": [2]})
    (details,) = stored.details
    assert details.names == names
    np.testing.assert_equal(details.truth, truth)
    np.testing.assert_equal(details.coefficients, {"nmf": {"mean": mean}})
    np.testing.assert_equal(details.arrays, {"limit": results[0].arrays})


def test_a_note_that_hdf5_cannot_hold_does_not_block_the_file(path):
    asked = run(methods=["nmf"])
    save(path, asked, Outcome({asked.tasks[0].key: Result("failed", notes=[Note("made_up", "a\0b\udc80")])}))
    store.merge(path)
    assert store.read([path]).methods["nmf"].note[0] == r"a\x00b\udc80"


def test_a_run_without_data_takes_its_size_from_the_config(path):
    asked = run(methods=["limit"])
    save(path, asked, Outcome({asked.tasks[0].key: Result("ok", 0.2)}))
    store.merge(path)
    np.testing.assert_equal(np.ravel(store.read([path]).scales), [np.nan, np.nan, 30, 3, 0.5])
    fill(path, [run(methods=["nmf"])])
    np.testing.assert_equal(np.ravel(store.read([path]).scales), [-2, 7, 30, 3, 0.5])


def test_equal_arrays_are_kept_once(path):
    fill(path, [run(p=1000, replicate=i) for i in range(20)])
    with h5py.File(path) as file:
        assert len(file["numbers"]) == 3000  # the truth, and one mean for each method


def test_the_record_last_asked_for_is_shown(path):
    fill(path, [run(se=0.1)], value=10, asked=1)
    fill(path, [run(se=0.01)], value=20, asked=2)
    assert values(store.read([path])) == [21]
    store.merge(path, ledger.requested([run(se=0.1)], asked=3))  # asking again computes nothing
    stored = store.read([path])
    assert (values(stored), values(stored, "nmf")) == ([11], [10])
    fill(path, [run(methods=["nmf"], revision=2)], value=30, asked=4)
    stored = store.read([path])
    assert (values(stored), values(stored, "nmf")) == ([11], [30])
    assert stored.settings[0].config["ais"] == {"se": 0.1}
    assert values(store.read([path], [run(se=0.01)])) == [21]


def test_a_swept_option_gives_a_row_for_each_value(path):
    fill(path, [run(se=0.1, methods=["ais", "exact"])], value=10, asked=1)
    fill(path, [run(se=se, swept=["ais.se"]) for se in (0.1, 0.01)], value=20, asked=2)
    fill(path, [run(se=0.1)], value=30, asked=3)
    stored = store.read([path])
    assert [values(stored, method) for method in ("ais", "nmf", "exact")] == [[10, 21], [20, 20], [11, 11]]
    assert [stored.settings[i].swept for i in stored.setting] == [{"ais.se": 0.1}, {"ais.se": 0.01}]
    assert [stored.settings[i].config["ais"]["se"] for i in stored.setting] == [0.1, 0.01]
    assert (stored.done, stored.total) == (1, 1)


def test_a_failure_gives_way_to_a_result_but_never_replaces_one(path):
    for value, status, shown in [(1, "failed", 1), (2, "failed", 2), (3, "unreliable", 3), (4, "failed", 3)]:
        fill(path, [run()], value, asked=value, status=status)
        assert values(store.read([path]), "nmf") == [shown]


def test_unfinished_runs_are_counted_and_narrowing_keeps_the_order_given(path):
    runs = [run(replicate=i) for i in range(5)]
    store.merge(path, ledger.requested(runs, 1))
    stored = store.read([path])
    assert (len(stored), stored.done, stored.total, stored.details) == (0, 0, 5, [])
    for i in (3, 1):
        save(path, runs[i], outcome(runs[i], i))
    stored = store.read([path])
    assert (values(stored, "nmf"), stored.done, stored.total) == ([1, 3], 2, 5)
    stored = store.read([path], [run(replicate=i, methods=["nmf"]) for i in (3, 9, 1)])
    assert (values(stored, "nmf"), list(stored.methods), stored.done, stored.total) == ([3, 1], ["nmf"], 2, 3)


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_files_count_each_run_once(tmp_path, seed):
    rng, paths, saved = random.Random(seed), [tmp_path / f"{i}.h5" for i in range(3)], set()
    for path in paths:
        store.merge(path)
    for _ in range(30):
        p, path = rng.randrange(1, 12), rng.choice(paths)
        save(path, run(p), outcome(run(p), value=p))
        saved.add(p)
        if rng.random() < 0.2:
            store.merge(path)
    stored = store.read([*paths, paths[0]])
    assert sorted(values(stored, "nmf")) == sorted(saved)
    for p, details in zip(stored.scales.p, stored.details, strict=True):
        np.testing.assert_equal(details.coefficients["ais"]["mean"], np.arange(p) + p + 1)


def test_arrays_are_found_after_their_part_was_merged(path):
    store.merge(path)
    save(path, run(), outcome(run()))
    stored = store.read([path])
    store.merge(path)
    assert stored.details[0].truth.tolist() == [-1, -2, -3]


def test_two_writers_and_a_reader_share_a_file(path):
    store.merge(path)
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(lambda p=p: [fill(path, [run(p, i)]) for i in range(6)]) for p in (2, 3)]
        counts = []
        while not all(writer.done() for writer in writers):
            counts.append(len(store.read([path])))
    assert [writer.exception() for writer in writers] == [None, None]
    assert counts == sorted(counts)
    assert len(store.read([path])) == 12
    assert not parts.folder(path).exists()


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_viewer_holding_the_file_stops_nothing(path, mode):
    fill(path, [run(2)])
    with h5py.File(path, mode) as viewer:
        fill(path, [run(3)])
        assert len(store.read([path])) == 2
        assert viewer["p"][:].tolist() == [2, 2]


def test_a_part_cut_short_anywhere_is_a_run_not_done(path):
    store.merge(path, ledger.requested([run(2), run(3)], 1))
    save(path, run(2), outcome(run(2)))
    (part,) = parts.folder(path).iterdir()
    save(path, run(3), outcome(run(3)))
    whole = part.read_bytes()
    for damaged in (b"", whole[:8], whole[:200], whole[:-8], whole[:-8] + bytes(8)):
        part.write_bytes(damaged)
        stored = store.read([path])
        assert (stored.scales.p.tolist(), stored.done, stored.total) == ([3], 1, 2)
    assert {key for key, _ in ledger.settled(store.merge(path))} == {run(3).key}


def test_a_disk_that_fills_at_any_point_of_a_merge_loses_nothing(path):
    fill(path, [run(2)])
    save(path, run(5000), outcome(run(5000)))
    before = path.read_bytes()
    script = """if True:
        import pathlib, resource, sys
        from vireg.study import store
        for limit in range(0, 160_000, 13_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            try:
                store.merge(pathlib.Path(sys.argv[1]))
            except OSError as error:
                print(error.strerror)
    """
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "File too large\n" * 13)
    assert path.read_bytes() == before
    assert not list(path.parent.glob(".*draft"))
    assert store.read([path]).scales.p.tolist() == [2, 5000]


def test_a_link_and_permissions_survive(path):
    fill(path, [run(2)])
    path.chmod(0o640)
    (link := path.with_name("link.h5")).symlink_to(path)
    fill(link, [run(3)])
    assert (link.is_symlink(), path.stat().st_mode & 0o777, len(store.read([path]))) == (True, 0o640, 2)


def test_plain_h5py_and_xarray_open_the_file(path):
    asked = run(methods=["nmf"])
    result = Result("ok", 1.5, columns={"certified": 1}, coefficients={"mean": np.array([4.0, 5, 6])})
    fill(path, [run(2)])
    save(path, asked, Outcome({asked.tasks[0].key: result}))
    store.merge(path)
    with h5py.File(path) as file:
        assert all(isinstance(item, h5py.Dataset) for item in file.values())
        assert (file.attrs["format_version"], file["value"][:].tolist()) == (2, [1, 2, 1.5])
        assert json.loads(file["config_json"][file["config"][2]]) == asked.config
        assert json.loads(file["versions_json"][file["versions"][2]]) == {"vireg": "0.1.0"}
        start, size = json.loads(file["coefficients"][2])["mean"]
        assert file["numbers"][start : start + size].tolist() == [4, 5, 6]
    with xarray.open_dataset(path) as data:
        table = data[["p", "method", "value"]].to_dataframe()
        assert table.to_numpy().tolist() == [[2, "nmf", 1], [2, "ais", 2], [3, "nmf", 1.5]]
        np.testing.assert_equal(data.column_values.sel(column="certified").values, [np.nan, np.nan, 1])
        assert data.load().numbers.dims == ("number",)


def test_format_version_1_is_still_read_and_added_to(path):
    """The file is built from the documented layout, not by vireg. Never change this recipe."""
    text = {"run": "k", "task": "t", "method": "ais", "response": "y", "status": "ok", "note": ""}
    text |= {"coefficients": '{"mean": [0, 2], "truth": [2, 2]}', "arrays": '{"grid": [0, 2, 2]}'}
    shared = {"config": {"p": 2, "seed": 2**100}, "swept": {"p": 2}, "options": {}, "names": ["a", "b"], "versions": {}}
    numbers = {"asked": 1e9, "value": 1.5, "se": 0.1, "seconds": 2.0, "replicate": 4}
    numbers |= {"baseline": -1.0, "yty": 9.0, "n": 8.0, "p": 2.0, "sigma2": 0.5}
    with h5py.File(path, "w") as file:
        file.attrs.update(format="vireg results", format_version=1)
        file.update({name: [value] for name, value in (text | numbers | dict.fromkeys(shared, 0)).items()})
        file.update({f"{name}_json": [json.dumps(value)] for name, value in shared.items()})
        file.update(column=["ais_upper"], column_values=[[1.75]], statistic=["mse"], statistic_values=[[0.25]])
        file.create_dataset("numbers", data=[1.0, 2, 3, 4], maxshape=(None,))
    for size in (1, 2):
        stored = store.read([path])
        assert (len(stored), stored.key[0], stored.replicate[0]) == (size, "k", 4)
        assert stored.settings[0] == (shared["config"], shared["swept"])
        assert [column[0] for column in stored.scales] == [-1, 9, 8, 2, 0.5]
        ais = stored.methods["ais"]
        assert [ais.value[0], ais.se[0], ais.columns["ais_upper"][0], ais.statistics["mse"][0]] == [
            1.5,
            0.1,
            1.75,
            0.25,
        ]
        expected = ("a", "b"), [3, 4], {"ais": {"mean": [1, 2]}}, {"ais": {"grid": [[1, 2], [3, 4]]}}
        np.testing.assert_equal(stored.details[0][:4], expected)
        fill(path, [run()])


def spoil(path, how):
    fill(path, [run()])
    if how in ("newer", "foreign"):
        with h5py.File(path, "r+") as file:
            file.attrs.update({"format_version": 3} if how == "newer" else {"format": [1, 2]})
    else:
        path.write_bytes({"text": b"p: 10\n", "empty": b"", "cut": path.read_bytes()[:5000]}[how])


@pytest.mark.parametrize(
    "how, message",
    [("newer", "version 3.*Upgrade"), ("foreign", "HDF5 file, but not")]
    + [(how, "not a vireg results file") for how in ("text", "empty", "cut")],
)
def test_other_files_are_refused_untouched(path, how, message):
    spoil(path, how)
    before = path.read_bytes(), sorted(path.parent.iterdir())
    for action in (store.check_writable, store.merge, lambda path: store.read([path])):
        with pytest.raises(InputError, match=message):
            action(path)
    assert (path.read_bytes(), sorted(path.parent.iterdir())) == before


def test_a_folder_is_searched_for_results_files_only(path):
    spoil(path.with_name("weights.h5"), "foreign")
    fill(path, [run()])
    save(path, run(2), outcome(run(2)))
    spoil(path.with_name("later.h5"), "newer")
    found, (newer, foreign) = store.find(path.parent)
    assert found == [path]
    assert "version 3" in newer
    assert "not a vireg results file" in foreign


def test_paths_that_cannot_hold_results_are_refused(path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        store.read([path])
    with pytest.raises(InputError, match="no folder"):
        store.check_writable(path / "results.h5")
    with pytest.raises(InputError, match="not a regular file"):
        store.check_writable(path.parent)
    os.mkfifo(pipe := path.with_name("pipe"))
    with pytest.raises(InputError, match="not a regular file"):
        store.read([pipe])
    monkeypatch.setattr(os, "access", lambda *_: False)  # permission bits would not stop root
    with pytest.raises(InputError, match="read-only"):
        store.check_writable(path)

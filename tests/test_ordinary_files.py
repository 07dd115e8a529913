"""Files and arrays as analysts keep them: each is read right, or refused with advice that leads to the right answer."""

import bz2

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import vireg
from vireg.errors import InputError
from vireg.study.data import DataSource, prepare, read_data
from vireg.study.syntax.fields import validate

SNP = np.array([0, 1, 2, 0, 1, 2])
Y = np.array([0.1, 1.2, 2.1, -0.2, 0.9, 1.8])
SHUFFLE = [2, 0, 1, 5, 3, 4]
MODEL = {"prior": "normal", "sigma2": 1}
PEOPLE = pd.DataFrame({"FID": ["F1", "F1", "F2", "F2", "F3", "F3"], "IID": [1, 2, 1, 2, 1, 2]})


def means(problem):
    return vireg.solve(problem, "exact").coefficients["mean"]


def evidence(problem):
    return problem.scales.log_evidence(vireg.solve(problem, "exact").value)


@pytest.fixture
def read(tmp_path):
    def read(table, responses=None, header=True, **keys):
        if isinstance(table, dict):
            np.savez(tmp_path / "x.npz", **table)
        else:
            (tmp_path / "x.txt").write_text(table if isinstance(table, str) else table.to_csv(sep=" ", index=False))
        if responses is not None:
            responses.to_csv(tmp_path / "y.txt", sep=" ", index=False, header=header)
            keys = {"response_file": str(tmp_path / "y.txt")} | keys
        file = tmp_path / ("x.npz" if isinstance(table, dict) else "x.txt")
        return vireg.problem_from_config({"data": {"file": str(file), **keys}, **MODEL})

    return read


@pytest.mark.parametrize("keys", [{}, {"drop": ["FID", "IID"]}, {"id": ["FID", "IID"]}])
def test_plinks_two_ids_join_the_rows(read, keys):
    assert means(read(PEOPLE.assign(snp=SNP), PEOPLE.assign(y=Y).iloc[SHUFFLE], **keys)) == pytest.approx([0.8])


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("people", [PEOPLE, PEOPLE.assign(FID=[7, 7, 8, 8, 9, 9]), PEOPLE.assign(IID=list("abcdef"))])
def test_ids_that_are_dropped_still_stop_a_wrong_pairing(read, people, header):
    people, ids = people.set_axis(["family", "child"], axis=1), ["family", "child"]
    table, responses, keys = people.assign(snp=SNP), people.assign(y=Y), {"response": "y" if header else "y3"}
    with pytest.raises(InputError, match=r"paired in order.*\(family\).*id: \[FID, IID\]"):
        read(table, responses.iloc[SHUFFLE], header, drop=ids, **keys)
    assert means(read(table, responses.iloc[SHUFFLE], header, id=ids, **keys)) == pytest.approx([0.8])
    assert means(read(table, responses, header, drop=ids, **keys)) == pytest.approx([0.8])


def test_a_phenotype_file_without_a_header(read):
    table, responses = PEOPLE.assign(snp=SNP), PEOPLE.assign(y=Y).iloc[SHUFFLE]
    with pytest.raises(InputError, match=r"paired in order.*\(FID\)"):
        read(table, responses, False, drop=["FID", "IID"], response="y3")
    assert means(read(table, responses, False, id=["FID", "IID"])) == pytest.approx([0.8])
    with pytest.raises(InputError, match=r"share the id `1`. `id` may name several"):
        read(table, PEOPLE.assign(y=Y), id="IID")


def test_ids_that_cannot_be_compared_stop_a_pairing_in_order(read):
    table = pd.DataFrame({"snp": SNP, "sample": [f"s{i}" for i in range(6)]})
    with pytest.raises(InputError, match=r"\(sample\).*\(barcode\) have what could be ids"):
        read(table, pd.DataFrame({"y": Y, "barcode": range(501, 507)}), drop="sample", response="y")
    assert means(read(table, pd.DataFrame({"y": Y}), drop="sample")) == pytest.approx([0.8])


def test_pairings_are_right_or_refused_whatever_the_ids(read):
    rng, answered = np.random.default_rng(0), 0
    for _ in range(40):
        people = [PEOPLE, PEOPLE[["IID"]].assign(IID=rng.permutation(90)[:6]), PEOPLE.assign(IID=list("uvwxyz"))]
        people = people[rng.integers(3)].rename(columns=lambda name: rng.choice([name, name + "s"]).item())
        header, order = bool(rng.integers(2)), rng.permutation(6) if rng.random() < 0.7 else np.arange(6)
        keys = {
            rng.choice(["id", "drop"]).item(): list(people),
            "response": "y" if header else f"y{people.shape[1] + 1}",
        }
        try:
            problem = read(people.assign(snp=SNP), people.assign(y=Y).iloc[order], header, **keys)
        except InputError as refusal:
            assert "drop" in keys and "paired in order" in str(refusal)
        else:
            answered += 1
            assert means(problem) == pytest.approx([0.8])
    assert answered > 20


def test_minus_nine_is_missing_only_in_plinks_tables(read):
    raw = pd.DataFrame({"FID": range(7), "IID": range(7), "PAT": 0, "MAT": 0, "SEX": [1, 2, 2, 1, 1, 2, 1]})
    raw = raw.assign(PHENOTYPE=[*Y, -9], rs1_A=[*SNP, 2])
    for problem in [
        read(raw, response="PHENOTYPE"),
        read(raw, response="PHENOTYPE", drop=["FID", "IID", "PAT", "MAT", "SEX"], incomplete="drop"),
        read(raw.assign(PHENOTYPE=-9), raw[["FID", "IID"]].assign(height=raw.PHENOTYPE)),
        vireg.problem(raw, "PHENOTYPE", **MODEL),
    ]:
        assert means(problem) == pytest.approx([0.8])
        assert any(line.startswith("Left out 1 row") for line in problem.account)
    assert means(read(raw[["PHENOTYPE", "rs1_A"]], response="PHENOTYPE")) == pytest.approx([-0.778], abs=1e-3)


def test_plink_2_has_no_family_ids(read):
    people = pd.DataFrame({"#IID": range(7)})
    problem = read(people.assign(snp=[*SNP, 2]), people.assign(y=[*Y, -9])[::-1])
    assert means(problem) == pytest.approx([0.8])
    assert "Left out 1 row of x.txt with missing cells in y.txt: 8." in problem.account


FLIPPED = {"xtx": 100 * np.array([[1, 0.9], [0.9, 1]]), "xty": [50, -45], "n": 100, "names": ["rs1", "rs2"]}


def test_a_flipped_allele_draws_a_warning_or_a_refusal(read):
    (warning,) = [line for line in read(FLIPPED).account if line.startswith("Warning")]
    assert "rs" in warning and "flipped" in warning and "opposite effects" in warning
    with pytest.raises(InputError, match="flipped alleles") as refusal:
        read(FLIPPED | {"yty": 100})
    assert "leave" not in str(refusal.value)
    assert "Warning" not in " ".join(read(FLIPPED | {"xty": [50, 45]}).account)


def test_sound_statistics_of_many_columns_draw_no_warning_and_a_flip_is_named(read):
    rng = np.random.default_rng(3)
    x = np.repeat(rng.standard_normal((400, 30)), 10, axis=1) + 0.3 * rng.standard_normal((400, 300))
    y = 0.4 * x[:, [5, 105, 205]].sum(1) + rng.standard_normal(400)
    arrays = {"xtx": x.T @ x, "xty": y @ x, "n": 400}
    assert "Warning" not in " ".join(read(arrays).account)
    arrays["xty"][107] *= -1
    assert any(line.startswith("Warning: x108:") for line in read(arrays).account)


def test_correlations_kept_to_four_decimals(read):
    r = np.array([[1, 0.7, 0.922], [0.7, 1, 0.922], [0.922, 0.922, 1]])
    problem = read({"xtx": 100 * r, "xty": [30, 21, 27.66], "n": 100, "yty": 100})
    assert evidence(problem) == pytest.approx(-141.95, abs=0.01)
    assert np.linalg.eigvalsh(problem.precision())[0] > 0 and "Shrank" in problem.account[1]


def test_a_ridge_may_raise_the_rank_above_n(read):
    x, y = np.array([[1, 0, 2, 1], [0, 1, 1, 2], [2, 1, 0, 1]]), np.array([1, 2, 0])
    problem = read({"xtx": x.T @ x + 0.01 * np.eye(4), "xty": y @ x, "n": 3, "yty": y @ y})
    assert evidence(problem) == pytest.approx(-5.70, abs=0.01)
    assert evidence(problem) == pytest.approx(stats.multivariate_normal.logpdf(y, cov=x @ x.T + np.eye(3)), abs=0.02)


def test_single_precision_rounding_is_not_scaled_into_a_predictor(read):
    flat = np.full(6, 0.1, np.float32)
    flat[[2, 5]] = np.nextafter(flat[0], np.float32(1))
    arrays = vireg.problem(np.column_stack([SNP, flat]), Y, intercept=True, standardize=True, **MODEL)
    table = read(pd.DataFrame({"snp": SNP, "flat": flat, "y": Y}), response="y", standardize=True)
    for problem in (arrays, table):
        assert means(problem) == pytest.approx([0.700, 0], abs=1e-3)
    assert prepare(np.float32(2**23 + SNP), Y, standardize=True).data.diagonal == pytest.approx([6])


@pytest.mark.parametrize("rows", [0, 250, 5000])
def test_the_decimal_mark_is_judged_on_the_whole_file(read, rows):
    whole = "x;y\n" + "1;2\n3;5\n" * (rows // 2)
    with pytest.raises(InputError, match=f"row {rows + 2}, column 1.*`decimal: point`"):
        read(whole + "1.500;3\n2;4\n", response="y")
    plain = {"response": "y", "intercept": False}
    assert read(whole + "1.500;3\n2;4\n", decimal="comma", **plain).data.xty == [4508 + 8.5 * rows]
    assert read("x;y\n1.500;3\n" + whole[4:] + "2,5;4\n", **plain).data.xty == [4510 + 8.5 * rows]


def test_a_last_column_that_begins_late_does_not_shift_the_names(read):
    table = "y,a,b\n" + "".join(f"{i},{i % 7},{i % 5},{i % 3 if i > 300 else ''}\n" for i in range(400))
    with pytest.raises(InputError, match="values in its last column, but no heading"):
        read(table, response="y", impute="mean")


def test_many_leading_zeros_and_a_late_long_row(read):
    assert read("x,y\n0.000000000000000000012345678,1\n0,2\n", response="y", intercept=False).data.xty == [
        1.2345678e-20
    ]
    rows = [",".join(f"c{j}" for j in range(2000)), *[",".join("12" * 1000)] * 600]
    rows[512] += ",1"
    with pytest.raises(InputError, match=r"row 513.*2,001 cells"):
        read("\n".join(rows), response="c0")


def test_arrays_that_are_standardized_get_an_intercept_as_tables_do():
    x, y = np.array([1, 2, 3, 4, 6]), np.array([101, 102, 104, 103, 106])
    for given in (x, pd.DataFrame({"x": x})):
        assert means(vireg.problem(given, y, standardize=True, **MODEL)) == pytest.approx([1.337], abs=1e-3)
    without = vireg.problem(x, y, standardize=True, intercept=False, **MODEL)
    assert means(without) == pytest.approx([41.54], abs=0.01) and "There is no intercept" in without.account[-1]


@pytest.mark.parametrize("x", [sparse.csr_matrix(SNP[:, None]), sparse.coo_array(SNP[:, None]), SNP, pd.Series(SNP)])
def test_a_sparse_matrix_or_a_vector(x):
    assert means(vireg.problem(x, Y, intercept=True, **MODEL)) == pytest.approx([0.8])


def test_padded_truth_values(read):
    data = read("y,a\n1.5,TRUE \n2,false\n4, True \n", response="y", intercept=False).data
    assert data.xty == [5.5]


def test_a_packed_file_is_named(tmp_path):
    (tmp_path / "t.csv").write_bytes(bz2.compress(b"y,a\n1,2\n"))
    with pytest.raises(InputError, match="bzip2 format"):
        read_data(DataSource(file="t.csv", response="y"), tmp_path)


def test_advice_to_skip_a_row_keeps_the_rows_already_skipped(read):
    table = "y,snp\nkg,n\n" + "".join(f"{y},{snp}\n" for y, snp in zip(Y, SNP, strict=True)) + f"{Y.sum()},6\nend\n"
    with pytest.raises(InputError, match=r"`skip: \[10\]`"):
        read(table, response="y")
    with pytest.raises(InputError, match=r"`skip: \[2, 10\]`"):
        read(table, response="y", skip=[10])
    with pytest.raises(InputError, match=r"row 9 holds the totals.*`skip: \[2, 9, 10\]`"):
        read(table, response="y", skip=[2, 10])
    assert means(read(table, response="y", skip=[2, 9, 10])) == pytest.approx([0.8])


def test_the_second_table_may_have_a_layout_of_its_own(read, tmp_path):
    (second := tmp_path / "y.csv").write_text(PEOPLE.assign(y=Y).to_csv(index=False), "utf-16")
    with pytest.raises(InputError, match=r"response_file: \{file: .*y.csv, encoding: …\}"):
        read(PEOPLE.assign(snp=SNP), response_file=str(second))
    keys = {"response_file": {"file": str(second), "encoding": "utf-16"}}
    assert means(read(PEOPLE.assign(snp=SNP), **keys)) == pytest.approx([0.8])
    source = validate(DataSource, {"file": "x", "id": ["a", "b"], **keys})
    assert validate(DataSource, source.model_dump(mode="json", exclude_none=True)) == source


@pytest.mark.parametrize("header", [True, False])
def test_a_response_file_of_words_alone(read, tmp_path, header):
    names = pd.DataFrame({"who": list("abcdef")})
    responses = names.assign(status=np.where(Y > 1, "case", "control")).iloc[SHUFFLE]
    keys = {} if header else {"response_file": {"file": str(tmp_path / "y.txt"), "header": False}}
    assert read(names.assign(snp=SNP), responses, header, id="who", **keys).data.xty == pytest.approx([2])


def test_a_header_that_only_the_second_table_has(tmp_path):
    np.savetxt(tmp_path / "x.txt", SNP)
    pd.DataFrame({"y": Y}).to_csv(tmp_path / "y.txt", index=False)
    keys = {"file": "x.txt", "response": "y", "header": False}
    with pytest.raises(InputError, match=r"`response_file: \{file: y.txt, header: true\}`"):
        read_data(DataSource(response_file="y.txt", **keys), tmp_path)
    observed = read_data(DataSource(response_file={"file": "y.txt", "header": True}, **keys), tmp_path)
    assert observed.data.xty == pytest.approx([4])


def test_pandas_running_out_of_memory_is_a_memory_error(read, monkeypatch):
    def exhausted(*_, **__):
        raise pd.errors.ParserError("Error tokenizing data. C error: out of memory")

    monkeypatch.setattr(pd, "read_csv", exhausted)
    with pytest.raises(MemoryError):
        read("y,a\n1,2\n3,5\n", response="y")

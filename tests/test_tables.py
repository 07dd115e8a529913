"""A table as people save it gives the clean table's numbers, or a message with the row, the column and the key."""

import csv
import gzip
import io

import numpy as np
import pytest

from vireg.errors import InputError
from vireg.study.data import DataSource, read_data, read_matrix

NAMES = ["y", "dose", "âge"]
VALUES = np.array([[1.5, 0.25, 31], [-2.25, 1200.5, 45], [0.125, -3, 52], [4, 7.75, 38], [2.5, 1e-3, 61]])
CELLS = [[f"{value:g}" for value in row] for row in VALUES]


def text(rows=(NAMES, *CELLS), separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def each(change, rows=CELLS):
    return [[change(cell) for cell in row] for row in rows]


def labelled(corner, labels):
    return [corner + NAMES, *([label, *row] for label, row in zip(labels, CELLS, strict=True))]


def with_cell(row, column, cell):
    """`row` counts as in the file."""
    rows = [list(cells) for cells in (NAMES, *CELLS)]
    rows[row - 1][column] = cell
    return text(rows)


@pytest.fixture
def read(tmp_path):
    def read(content, **keys):
        (tmp_path / "t.dat").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_data(DataSource(**{"file": "t.dat", "response": "y", "intercept": False} | keys), tmp_path)

    return read


def assert_values(observed, values=VALUES):
    x, y, data = values[:, 1:], values[:, 0], observed.data
    assert data.n == len(y)
    np.testing.assert_allclose(data.gram.dense() + np.diag(data.diagonal), x.T @ x, rtol=1e-12)
    np.testing.assert_allclose([*data.xty, data.yty], [*(y @ x), y @ y], rtol=1e-12)


COMMAS = each(lambda cell: cell.replace(".", ","))
QUOTED = each('"{}"'.format, [NAMES, *CELLS])
SAVED = {
    "plain": text(),
    "tabs": text(separator="\t"),
    "bars": text(separator="|"),
    "spaces": text(separator=" "),
    "aligned": text(each("{:>9}".format, [NAMES, *CELLS]), " "),
    "padded": text(each("  {} ".format, [NAMES, *CELLS])),
    "decimal commas": text([NAMES, *COMMAS], ";"),
    "decimal commas and spaces": text([NAMES, *COMMAS], " "),
    "decimal commas in quotes": text(each('"{}"'.format, [NAMES, *COMMAS])),
    "quotes": text(QUOTED, ", "),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "no last line end": text().rstrip(),
    "byte-order mark": "\ufeff" + text(QUOTED),
    "gzip": gzip.compress(text(separator="\t").encode()),
    "R's write.csv": text(labelled(['""'], [f'"{i}"' for i in range(1, 6)])),
    "R's write.table": text(labelled([], [f'"{i}"' for i in range(1, 6)]), " "),
    "named rows": text(labelled(["city"], ["New York", "Köln", "Rome 2", "Oslo", "Bern"]), "\t"),
    "title": "Trial 7, final\n\n" + text(),
    "title as wide as the table": "Trial seven data\n" + text(separator=" "),
    "padded title": "Trial;;\nYear;2024;\n;;\n" + text([NAMES, *COMMAS], ";"),
    "Excel's separator line": "sep=;\n" + text(separator=";"),
    "group names": "outcome,input,input\n" + text(),
    "NumPy's header": "# " + text(separator=" "),
    "empty rows": "\n" + text([NAMES, [], CELLS[0], ["  "], *CELLS[1:], ["", "", ""], []]),
    "trailing separators": text(end=",\n"),
    "trailing separators below the header": text([NAMES]) + text(CELLS, end=",\n"),
    "empty first column": text(labelled([""], [""] * 5)),
    "thousands commas": text(separator="\t").replace("1200.5", "1,200.5"),
    "thousands points": text([NAMES, *COMMAS], ";").replace("1200,5", "1.200,5"),
    "thousands spaces": text([NAMES, *COMMAS], ";").replace("1200,5", "1\u00a0200,5"),
    "minus signs": text().replace("-", "−"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_table_needs_no_key(read, form):
    observed = read(SAVED[form])
    assert_values(observed)
    assert observed.data.names == ("dose", "âge")
    assert observed.digest == read(text()).digest


def test_random_tables_survive_random_layouts(read):
    rng = np.random.default_rng(0)
    for _ in range(150):
        n, p = rng.integers(3, 9), rng.integers(2, 6)
        values = (rng.standard_normal((n, p)) * 10.0 ** rng.integers(0, 4, p)).round(rng.choice([0, 1, 2, 4]))
        separator, decimal = rng.choice(list(",;\t| ")), rng.choice([".", ","])
        rows = [[f"{value:.12g}".replace(".", decimal) for value in row] for row in values]
        rows = [["y", *(f"b {j}, é" for j in range(1, p))], *rows]
        if rng.random() < 0.3:
            rows = [[f"r{i}" if i else "", *row] for i, row in enumerate(rows)]
        rows.insert(rng.integers(1, n), [])
        rows = [["Results; 2024"], []] * rng.integers(2) + rows
        out = io.StringIO()
        quoting, end = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), rng.choice(["\n", "\r\n"])
        csv.writer(out, delimiter=separator, quoting=int(quoting), lineterminator=end).writerows(rows)
        assert_values(read(out.getvalue()), values)


def test_the_account_tells_what_was_passed_over(read):
    account = read("Trial\n" + text([*labelled([""], "abcde"), []], ";"), skip=[4]).account[0]
    for part in ["4 rows", "semicolon", "row names in column 1", "row 1 passed over", "row 4 skipped", "1 empty row"]:
        assert part in account


def test_columns_without_a_header_are_numbered(read):
    observed = read(text(CELLS), response="x1")
    assert_values(observed)
    assert observed.data.names == ("x2", "x3")


def test_decimal_commas_that_begin_late_are_found(read):
    values = np.vstack([np.arange(900).reshape(300, 3), VALUES])
    assert_values(read(text([NAMES, *each(str, values[:300].astype(int)), *COMMAS], ";")), values)


def test_a_wrapped_heading_and_a_wrapped_note_keep_the_row_numbers(read):
    table = 'y,"dose\n(mg)",note\n1,2,"two\nlines"\n3,5,\n4,x,\n'
    with pytest.raises(InputError, match=r"row 4, column `dose\\n\(mg\)`"):
        read(table, drop="note")


def test_a_cell_that_spells_a_dropped_name_is_no_header(read):
    assert read("y,a,train\n1,2,train\n3,5,test\n4,1,train\n", drop="train").data.n == 3


def test_names_match_in_any_case_and_may_be_numbers(read):
    assert_values(read(text([["Y", "1377", "NA"], *CELLS])))
    assert read(text([["y", "1377", "NA"], *CELLS]), drop=1377).data.names == ("NA",)


MENDED = {  # the file; the message; the key that it names; the keys that mend it; the values then
    "encoding": (text().encode("cp1252"), "not utf-8", "encoding", {"encoding": "cp1252"}, VALUES),
    "utf-16": (text().encode("utf-16"), "not utf-8", "encoding", {"encoding": "utf-16"}, VALUES),
    "utf-16 unmarked": (b"y\0,\0a\0", "not utf-8", "encoding", None, None),
    "comma": ("y;a\n1,234;2\n3;4\n", "row 2, column 1.*1234.*1.234", "decimal", {"decimal": ","}, [[1.234, 2], [3, 4]]),
    "thousands": ("y;a\n1.234;2\n3;4\n", "row 2, column 1", "decimal", {"decimal": "comma"}, [[1234, 2], [3, 4]]),
    "both marks": ("y;a\n1.234;2,5\n3.5;4,5\n", "row 2, column 1", "decimal", None, None),
    "mixed marks": ("y;a\n1,5;2.5\n3,5;4,5\n", "row 2, column `a`.*decimal mark is `,`", "drop", None, None),
    "misplaced mark": ("y;a\n1.5;2.5\n3.5;4,5\n", "row 3, column `a`", "drop", None, None),
    "units": (text([NAMES, ["kg", "mg", "yr"], *CELLS]), r"row 2.*skip: \[2\]", "response", {"skip": [2]}, VALUES),
    "footer": (text() + "Source: us\n", r"row 7.*1 cell.*skip: \[7\]", "skip", {"skip": [7]}, VALUES),
    "long preamble": ("note\n" * 300 + text(), "no rows of numbers", "separator", {"skip": 300}, VALUES),
    "odd separator": (text(separator=":"), "no rows of numbers", "separator", {"separator": ":"}, VALUES),
    "long first row": (with_cell(2, 2, "31,9"), "row 2.*4 cells", "skip", {"skip": [2]}, VALUES[1:]),
    "long row": (with_cell(4, 2, "52,9"), "row 4.*4 cells", "skip", {"skip": [4]}, VALUES[[0, 1, 3, 4]]),
    "dirty first row": (with_cell(2, 1, "about 3"), "row 2, column `dose`: `about 3`", "drop", None, None),
    "infinity": (with_cell(3, 1, "inf"), "row 3, column `dose`: `inf`", "drop", None, None),
    "overflow": (with_cell(3, 1, "1e200"), "too large", "file", None, None),
    "open quote": (with_cell(3, 1, '"2'), "row 3|quote", "skip", None, None),
    "a name twice": (with_cell(1, 2, "dose"), "columns 2, 3 are all named `dose`", "file", None, None),
    "no such column": (with_cell(1, 0, "YY"), "Did you mean `YY`", "response", {"response": "yy"}, VALUES),
    "empty": ("\n\n", "is empty", "file", None, None),
    "gzip cut short": (gzip.compress(text().encode())[:-12], "cut short", "file", None, None),
}


@pytest.mark.parametrize("form", MENDED)
def test_a_doubtful_table_is_refused_with_the_key_that_mends_it(read, form):
    content, message, key, keys, values = MENDED[form]
    with pytest.raises(InputError, match=message) as refusal:
        read(content)
    assert refusal.value.key == key
    if keys:
        assert_values(read(content, **keys), np.array(values, float))


def test_a_short_row_is_not_taken_for_missing_cells(read):
    table = text([NAMES, *CELLS * 50, ["1", "2"], *CELLS])
    with pytest.raises(InputError, match=r"row 252.*2 cells"):
        read(table, impute="mean")


def test_a_row_of_missing_cells_is_not_an_empty_row(read):
    with pytest.raises(InputError, match="row 7, column `y` is missing"):
        read(text() + "NA,NA,NA\n")


@pytest.mark.parametrize("first", [["0", "1", "2"], ["400", "410", "420"], ["?5", "0.5", "2.5"]])
def test_a_first_row_that_could_be_names_or_data_is_asked_about(read, first):
    table = text([first, *each(str, VALUES + 0.01)])
    with pytest.raises(InputError, match=r"row 1 .* names or data"):
        read(table, response="x1")
    assert_values(read(table, response=first[0], header=True), VALUES + 0.01)


def test_two_columns_or_decimal_commas(read):
    with pytest.raises(InputError, match="separator: comma"):
        read("1,5\n2,7\n4,1\n", response="x1")
    assert_values(read("1,5\n2,7\n4,1\n", response="x1", separator="comma"), np.array([[1, 5], [2, 7], [4, 1]]))


def test_a_row_counter_is_pointed_out(read):
    table = np.column_stack([np.arange(1, 6), VALUES])
    assert "obs counts the rows" in " ".join(read(text([["obs", *NAMES], *each(str, table)])).account)


def test_matrices_come_from_any_format(tmp_path):
    np.save(tmp_path / "m.npy", VALUES)
    np.savez(tmp_path / "m.npz", covariance=VALUES, names=NAMES)
    np.savetxt(tmp_path / "m.txt", VALUES)
    (tmp_path / "m.csv").write_text(SAVED["R's write.csv"], "utf-8")
    for suffix, names in {"npy": None, "npz": tuple(NAMES), "txt": None, "csv": tuple(NAMES)}.items():
        matrix, found = read_matrix(tmp_path / f"m.{suffix}")
        np.testing.assert_allclose(matrix, VALUES, rtol=1e-15)
        assert found == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell(3, 1, ""), "row 3, column `dose` is missing"),
        ("about 1,2,3\n4,5,6\n7,8,9\n", "names or data.*for `data` only"),
        ("a,b\nkg,m\n1,2\n", r"row 1 \(a, b\) or row 2 \(kg, m\)"),
    ],
)
def test_a_bad_matrix_is_refused(tmp_path, content, message):
    (tmp_path / "m.csv").write_text(content, "utf-8")
    with pytest.raises(InputError, match=message):
        read_matrix(tmp_path / "m.csv")

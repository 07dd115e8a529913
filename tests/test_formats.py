"""Workbooks, Parquet and PLINK's .bed give what the same table gives as text."""

import sys
import zipfile

import bed_reader
import numpy as np
import pandas as pd
import pytest

from vireg.errors import InputError
from vireg.study.data import DataSource, new_rows, prepare, read_data, read_matrix

FRAME = pd.DataFrame(
    {
        "id": [101, 102, 103, 104, 105],
        "y": [1.234, -2.5, 0.1 + 0.2, 4e-20, 7],
        "dose, mg": [1500, 2, 3, 5, 8],
        "treated": [True, False, True, True, False],
        "site": ["a", "b", "a", "c", "c"],
    }
)
KEYS = {"response": "y", "id": "id", "factors": "site"}


def numbers(observed):
    return [observed.data.names, np.round([*observed.data.xty, *observed.data.diagonal], 8).tolist()]


def read(path, **keys):
    return read_data(DataSource(file=path.name, **keys), path.parent)


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Notes": ["y is in kg", 2024]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Trial", startrow=2, startcol=1, index=False)
        book.sheets["Trial"]["A1"] = "Trial 7"
    observed = read(path.rename(tmp_path / "t.csv"), **KEYS)
    assert numbers(observed) == numbers(prepare(FRAME, **KEYS))
    assert "sheet Trial" in observed.account[0] and "row 1 passed over" in observed.account[0]
    assert new_rows(observed.training, tmp_path / "t.csv").ids == ["101", "102", "103", "104", "105"]


def test_two_sheets_that_could_be_the_table_are_asked_about(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        FRAME.assign(y=[1, 2, "lost", 4, 5]).to_excel(book, sheet_name="2023", index=False)
        FRAME.to_excel(book, sheet_name="2024", index=False)
    for keys, message in [({}, "sheets 2023, 2024"), ({"sheet": "x"}, "no sheet"), ({"sheet": 2023}, "row 4.*`lost`")]:
        with pytest.raises(InputError, match=message):
            read(path, **KEYS, **keys)
    assert numbers(read(path, sheet=2024, **KEYS)) == numbers(prepare(FRAME, **KEYS))


def test_parquet(tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet", **KEYS).digest == prepare(FRAME, **KEYS).digest
    FRAME[["y", "dose, mg"]].to_parquet(tmp_path / "m.parquet")
    assert read_matrix(tmp_path / "m.parquet")[1] == ("y", "dose, mg")


@pytest.fixture
def bed(tmp_path):
    """Written by hand from PLINK's description: two bits a person, 00 for two copies of A1, and 01 for missing."""
    (tmp_path / "g.bed").write_bytes(bytes([0x6C, 0x1B, 1, 0b11_00_10_11, 0b00_10, 0b10_10_01_00, 0b11_11]))
    (tmp_path / "g.bim").write_text("1\trs1\t0\t100\tA\tG\n1\t.\t0\t200\tT\tC\n")
    y = [0.1, 1.2, 2.1, -0.2, 0.9, -9]
    (tmp_path / "g.fam").write_text("".join(f"F{i // 2} {i % 2 + 1} 0 0 1 {y[i]}\n" for i in range(6)))
    (tmp_path / "y.txt").write_text("".join(f"F{i // 2} {i % 2 + 1} {y[i]}\n" for i in reversed(range(6))))
    return tmp_path / "g.bed"


def test_a_bed_file_is_plinks_raw_table(bed):
    table = pd.DataFrame({"y": [0.1, 1.2, 2.1, -0.2, 0.9], "rs1_A": [0, 1, 2, 0, 1], "1:200_T": [2, None, 1, 1, 0]})
    expected = prepare(table, "y", impute="mean").digest
    assert read(bed, impute="mean").digest == expected
    assert read(bed, impute="mean", response_file="y.txt", id=["FID", "IID"]).digest == expected


def test_new_genotypes_that_count_the_other_allele_are_refused(bed):
    other = bed.with_name("other.bed")
    properties = {"sid": ["rs1", "1:200"], "allele_1": ["G", "T"], "allele_2": ["A", "C"]}
    bed_reader.to_bed(other, np.ones((2, 2)), properties, num_threads=1)
    with pytest.raises(InputError, match="lacks 1 column that the model uses: rs1_A"):
        new_rows(read(bed, impute="mean").training, other)


def test_damaged_files_are_named(bed, tmp_path):
    FRAME.to_excel(tmp_path / "t.xlsx")
    FRAME.to_parquet(tmp_path / "t.parquet")
    np.savez(tmp_path / "t.npz", x=np.eye(9), y=np.ones(9))
    for path in (tmp_path / "t.xlsx", tmp_path / "t.parquet", tmp_path / "t.npz", bed):
        path.write_bytes(path.read_bytes()[:-2] if path == bed else path.read_bytes()[:-200])
        with pytest.raises(InputError, match=rf"{path.name} .*(cut short|cannot be read)"):
            read(path, response="y")
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", FRAME.to_csv())
    with pytest.raises(InputError, match="zip archive"):
        read(tmp_path / "t.zip", **KEYS)
    bed.with_suffix(".fam").unlink()
    with pytest.raises(InputError, match=r"its own \.bim and \.fam"):
        read(bed)


def test_an_extra_that_is_not_installed_is_named(bed, monkeypatch):
    monkeypatch.setitem(sys.modules, "bed_reader", None)
    with pytest.raises(InputError, match=r"pip install 'vireg\[plink\]'"):
        read(bed)


@pytest.mark.parametrize("index", [["id"], ["id", "site"]])
def test_a_parquet_index_is_a_column_to_the_key_that_names_it(tmp_path, index):
    FRAME.set_index(index).to_parquet(path := tmp_path / "t.parquet")
    assert numbers(read(path, **KEYS)) == numbers(prepare(FRAME.set_index(index).reset_index(), **KEYS))


def test_a_parquet_index_that_lost_its_metadata_is_no_predictor(tmp_path):
    FRAME.assign(__index_level_0__=[4, 2, 0, 3, 1]).to_parquet(path := tmp_path / "t.parquet")
    assert read(path, **KEYS).digest == prepare(FRAME, **KEYS).digest


def test_text_that_parquet_holds_as_bytes(tmp_path):
    words = FRAME.assign(y=["case", "control", "case", "case", "control"])
    words.assign(y=words.y.str.encode("utf-8"), site=words.site.str.encode("utf-8")).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet", **KEYS).digest == prepare(words, **KEYS).digest


@pytest.mark.parametrize(
    ("frame", "message"), [(FRAME.head(0), "has no rows"), (FRAME.assign(y=[[1, 2]] * 5), "must be numbers")]
)
def test_parquet_with_no_rows_or_with_lists_is_refused(tmp_path, frame, message):
    frame.to_parquet(path := tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        read(path, **KEYS)


def test_rows_counted_from_0_are_not_joined_to_rows_counted_from_1(tmp_path):
    FRAME[["dose, mg"]].to_parquet(path := tmp_path / "x.parquet")
    FRAME[["y"]].set_axis(range(1, 6)).to_csv(tmp_path / "y.csv")
    with pytest.raises(InputError, match="one row out"):
        read(path, response_file="y.csv", incomplete="drop")


def test_a_further_column_does_not_displace_row_names(tmp_path):
    (tmp_path / "z.csv").write_text("SNP,Z\nrs1,2.5\nrs2,1.5\n")
    (tmp_path / "ld.csv").write_text(",rs1,rs2\nrs1,1,0.5\nrs2,0.5,1\n")
    (tmp_path / "noted.csv").write_text(",rs1,rs2,remark\nrs1,1,0.5,seen\nrs2,0.5,1,seen\n")
    (tmp_path / "w.csv").write_text("SNP,weight,place\nrs1,0.5,1\nrs2,2.5,2\n")
    keys = {"z": "Z", "id": "SNP", "n": 100, "ld_n": "same"}
    with pytest.raises(InputError, match="column `remark`"):
        read(tmp_path / "z.csv", ld="noted.csv", **keys)
    with pytest.raises(InputError, match="must have two columns"):
        read(tmp_path / "z.csv", ld="ld.csv", inclusion_weights="w.csv", **keys)


@pytest.mark.parametrize(
    "retyped",
    [
        lambda text: text.replace("\t", "  "),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text + "\n",
        lambda text: text.rstrip(),
        lambda text: text.replace("0 0 1", "0 0 NA"),
    ],
)
def test_bim_and_fam_as_plink_takes_them(bed, retyped):
    expected = read(bed, impute="mean").digest
    for path in map(bed.with_suffix, (".bim", ".fam")):
        path.write_bytes(retyped(path.read_text()).encode())
    assert read(bed, impute="mean").digest == expected


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda rows: rows[1:], "more people than its .fam lists"),
        (lambda rows: ["FID IID PAT MAT SEX PHENOTYPE", *rows], "row 1: the sex is `SEX`"),
        (lambda rows: [*rows[:5], "F2 2 0 0 1"], "row 6 has too few cells"),
        (lambda rows: [], "g.fam cannot be read"),
    ],
)
def test_a_fam_that_does_not_fit_is_refused(bed, changed, message):
    fam = bed.with_suffix(".fam")
    fam.write_text("\n".join(changed(fam.read_text().splitlines())))
    with pytest.raises(InputError, match=message):
        read(bed, impute="mean")

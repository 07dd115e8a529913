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

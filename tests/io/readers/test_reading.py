import gzip
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat

from lifelong_dask import InputError
from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.data.table import Rows
from lifelong_dask.io.readers import delimited
from lifelong_dask.io.readers.reader import file_chunks, infer_schema, schema_rows, wanted_names
from tests.helpers import COLUMNS, FIXED, messy, quick_for, scores_of

CLEAN = """\
task,day,price,visits,open,region,y
007,2024-01-31,1234.5,12000,True,côte sud,1.5
7,2024-02-01,-2.25,950,False,north,2.5
NA,2024-03-15,,1500,True,,3.25
Köln Süd,2024-12-02,0.5,7,False,north,4
"""


def read(content, name="table.csv", **given):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    options, notes = ColumnOptions.checked(task="task", target="y", **given), []
    schema, chunks = infer_schema(file_chunks(Path(name), wanted_names(options), options, notes), options, "table")
    return Rows.concatenate([schema_rows(chunk, schema, notes) for chunk in chunks]), notes


def swapped(*pairs, text=CLEAN):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def dated(*days):
    return swapped(
        *(
            part
            for pair in zip(["2024-01-31", "2024-02-01", "2024-03-15", "2024-12-02"], days, strict=True)
            for part in pair
        )
    )


EUROPEAN = swapped(",", ";", ".", ",")
VARIANTS = {
    "semicolons": swapped(",", ";"),
    "tabs": swapped(",", "\t"),
    "pipes": swapped(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands points": swapped("1234,5", "1.234,5", "12000", "12.000", "1500", "1.500", text=EUROPEAN),
    "thousands spaces": swapped("1234,5", "1\xa0234,5", "12000", "12 000", text=EUROPEAN),
    "thousands commas": swapped("1234.5", '"1,234.5"', "12000", '"12,000"'),
    "accounting": swapped("-2.25", "($2.25)", "1234.5", "$1234.50"),
    "percent and minus": swapped(",0.5", ",50%", "-2.25", "−2.25"),
    "units": swapped("1234.5", "1234.5 kg", "-2.25", "-2.25 kg", ",0.5", ",0.5 kg"),
    "full-width digits": swapped("950", "９５０"),
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "no-break space": swapped("Köln Süd", "Köln\xa0Süd"),
    "nul padding": swapped(",north,4", ",north\0,4"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": swapped("\n", "\r\n"),
    "cr": swapped("\n", "\r"),
    "title rows": "Sales by task, 2024\n\nExported;today\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "blank rows": swapped("\n7,", "\n\n,,,,,,\n   \n7,") + "\n,,,,,,\n",
    "repeated header": swapped("\nNA,", "\n" + CLEAN.partition("\n")[0] + "\nNA,"),
    "total row": CLEAN + "Total,,1232.75,14457,,,11.25\n",
    "remark": CLEAN + "\nSource: the till\n",
    "code fence": f"```\n{CLEAN}```\n",
    "header style": swapped("task,day,price", " Task ,DAY,Price "),
    "padded and quoted": swapped(",", ", ", "north", '"north" '),
    "trailing separator": swapped("\n", ",\n"),
    "missing spelled out": swapped(",,1500", ",n/a,1500", ",,3.25", ",NULL,3.25"),
    "booleans": swapped("True", "TRUE", "False", "false"),
    "day first": dated("31/01/2024", "01/02/2024", "15/03/2024", "02/12/2024"),
    "month first": dated("1/31/24", "2/1/24", "3/15/24", "12/2/24"),
    "dotted dates": dated("31.01.2024", "1.2.2024", "15.03.2024", "02.12.2024"),
    "dates in words": dated("31 Jan 2024", '"February 1, 2024"', "15-Mar-24", "2024-12-02T01:00:00+01:00"),
}


def test_the_clean_table():
    rows, notes = read(CLEAN)
    assert (rows.tasks.to_pylist(), notes) == (["007", "7", "NA", "Köln Süd"], [])
    assert [column.kind for column in rows.columns.values()] == [
        "date",
        "number",
        "number",
        "text",
        "text",
        "number",
    ]
    np.testing.assert_array_equal(rows.columns["price"].values, [1234.5, -2.25, np.nan, 0.5])
    assert rows.columns["day"].values[0] == pd.Timestamp("2024-01-31").timestamp()


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_table(variant):
    rows, notes = read(VARIANTS[variant])
    assert rows.group().fingerprint() == read(CLEAN)[0].group().fingerprint()
    assert bool(notes) == (variant in ("windows-1252", "total row", "remark", "code fence"))


NUMBERS = "task,x,y\n" + "".join(f"a,{row}.5,{row}\n" for row in range(30))


@pytest.mark.parametrize(
    ("content", "parts", "option", "value"),
    [
        ("task,x,y\na,01/02/2024,1\n", ["'x'", "line 2", "--date-order"], {"date_order": "dmy"}, 1706745600),
        ("task;x;y\n\na;1.234;1\n", ["'x'", "line 3", "--decimal"], {"decimal": ","}, 1234),
        ('task,x,y\na,"1,234",1\n', ["'x'", "line 2", "--decimal"], {"decimal": ","}, 1.234),
        (
            NUMBERS + "b,oops,1\n",
            ["'x'", "line 32", "'oops'", "--missing", "--categorical"],
            {"missing": "oops"},
            0.5,
        ),
        (NUMBERS + "b,inf,1\n", ["'x'", "line 32", "too large"], {"missing": "inf"}, 0.5),
    ],
)
def test_an_ambiguity_names_its_place_and_the_option_that_settles_it(content, parts, option, value):
    with pytest.raises(InputError) as error:
        read(content)
    assert all(part in str(error.value) for part in ["table.csv", *parts]), error.value
    assert read(content, **option)[0].columns["x"].values[0] == value


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (b"\x00\x01\x02binary\x00" * 9, "not a text table"),
        (NUMBERS + "b,1,5,2\n", "line 32 has 4 fields"),
        (NUMBERS + "b,1\n" + "c,1,2\n", "line 32 has 2 fields"),
        (NUMBERS + 'b,1,"2\nc,1,2\n', "line 32 has a quote"),
        (NUMBERS + 'b,"1,5",2\n', "line 32.*decimal mark"),
        (NUMBERS + ",1,2\n", "line 32: the task is empty"),
        (NUMBERS + "b,1.2 M,2\n", "line 32: '1.2 M' is not a number"),
        ("task,x,y\na,$1,1\na,$2,1\na,€3,1\n", "line 4: '€3' is not a number"),
        ("task,x,y\na,24-01-31,1\n", "year first or last"),
        ("task,x,x,y\na,1,2,3\n", "2 columns called 'x'"),
        ("tasks,x,y\na,1,2\n", "Did you mean 'tasks'"),
        ("task,x,y\na,31/01/2024,1\na,30/01/2024,1\na,01/31/2024,1\n", "line 4.*date order"),
        (gzip.compress(NUMBERS.encode())[:-20], "cut short"),
        (b"PAR1 and then nothing", "cut short"),
        (b"PK\x03\x04 and then nothing", "as a workbook"),
    ],
)
def test_a_fault_is_named(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_few_numbered_categories_are_not_a_faulty_number_column():
    rows, _ = read("task,x,y\n" + "".join(f"a,{label},1\n" for label in ["0", "1", "2", "3+"] * 5))
    assert rows.columns["x"].labels.tolist() == ["0", "1", "2", "3+"]


def test_a_numeric_code_can_mean_missing():
    assert np.isnan(read(NUMBERS + "b,-999.0,1\n", missing="-999")[0].columns["x"].values[-1])


def test_the_careful_reader_takes_over_without_losing_or_repeating_a_row(monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK_BYTES", 64)
    monkeypatch.setattr(delimited, "_CHUNK_CELLS", 12)
    rows, _ = read(swapped("a,15.5,15\n", "a,15.5,15,,\n\n", text=NUMBERS))
    assert rows.columns["y"].values.tolist() == list(range(30))


def test_every_chunk_of_a_long_file_has_a_say_in_a_columns_type(monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK_BYTES", 2**19)
    rows, _ = read("task,late,gaps,y\n" + "a,1, NA ,1\na,2,0.5,2\n" * 40_000 + "b,low,1,3\n" * 40_000)
    assert rows.columns["late"].labels.tolist() == ["1", "2", "low"]
    np.testing.assert_array_equal(rows.columns["gaps"].values, [np.nan, 0.5] * 40_000 + [1] * 40_000)


def test_a_workbook_as_people_lay_it_out():
    book = openpyxl.Workbook()
    book.active.append(["Some notes"])
    sheet = book.create_sheet("data")
    for row in [
        ["Report"],
        [],
        [None, "task", "x", "y"],
        [None, 7, 1.234, 1],
        [None, None, "2,5", 2],
        [None, "007", "n/a", 3],
    ]:
        sheet.append(row)
    sheet.merge_cells("B4:B5")
    book.save("book.xlsx")
    rows, _ = read(None, "book.xlsx")
    assert (rows.tasks.to_pylist(), list(rows.columns)) == (["7", "7", "007"], ["x", "y"])
    np.testing.assert_array_equal(rows.columns["x"].values, [1.234, 2.5, np.nan])
    book.copy_worksheet(sheet)
    book.save("book.xlsx")
    with pytest.raises(InputError, match="--sheet"):
        read(None, "book.xlsx")
    assert len(read(None, "book.xlsx", sheet="data")[0]) == 3


@pytest.mark.parametrize("names", [("X", "Y"), ("feature", "label")])
def test_matlab_cell_arrays(cli, names):
    cells = np.empty((2, 1, 11), dtype=object)
    for task in range(11):
        cells[0, 0, task], cells[1, 0, task] = (
            np.full((task + 1, 2), 200, dtype=np.uint8),
            np.arange(task + 1.0)[:, None],
        )
    savemat("tasks.mat", dict(zip(names, cells, strict=True)))
    info = cli.json("ingest", "tasks.mat", "--out", "store")
    assert (info["tasks"], info["rows"], list(info["columns"])) == (11, 66, ["x1", "x2", "y"])


@pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
@pytest.mark.parametrize("method", quick_for([FIXED, "auto"], FIXED))
def test_every_format_and_row_order_gives_the_same_prior(cli, method):
    frame = messy().assign(flag=lambda rows: rows["x3"] > 0)
    shuffled = [frame.sample(frac=1, random_state=seed) for seed in range(4)]
    shuffled[0].to_csv("table.csv.gz", index=False)
    shuffled[1].to_parquet("table.parquet")
    shuffled[2].to_excel("table.xlsx", index=False)
    shuffled[3][:100].to_csv("a.tsv", sep="\t", index=False)
    shuffled[3][100:].to_parquet("b.parquet")
    Path("folder").mkdir()
    for task, rows in frame.groupby("task"):
        rows.drop(columns="task").to_csv(f"folder/{task}.csv", index=False)
    sources = [
        ["table.csv.gz", *COLUMNS],
        ["table.parquet", *COLUMNS],
        ["table.xlsx", *COLUMNS],
        ["a.tsv", "b.parquet", *COLUMNS],
        ["folder", "--target", "y"],
    ]
    for number, source in enumerate(sources):
        cli.json("fit", *source, "--method", method, "--out", f"{number}.json")
        np.testing.assert_allclose(scores_of(f"{number}.json", frame), scores_of("0.json", frame), atol=1e-9)

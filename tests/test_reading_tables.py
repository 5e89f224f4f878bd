"""Tables as people save them give the clean result, or a message that names the cause."""

import csv
import io
import signal
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from fasmtfl import load_cohort
from fasmtfl.io.formats import tables

CLEAN = "id,lh_area,rh_area,y\n007,1.5,2500.25,28\n7,2.5,2600.5,29\nb,3.5,2700,30\n"
X_CLEAN = [[1.5, 2500.25], [2.5, 2600.5], [3.5, 2700]]


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_cohort(path, **{"targets": "y", **options})

    return load


def said(cohort):
    return " ".join(map(str, cohort.notes))


def column_of(values, name="y"):
    """A table in which one column has these values."""
    other = "y" if name != "y" else "lh_area"
    rows = [f"s{i},{value},{i + 0.5},{i + 0.25}" for i, value in enumerate(values)]
    return "\n".join([f"id,{name},{other},rh_area", *rows])


def map_lines(change):
    return "\n".join(change(number, line) for number, line in enumerate(CLEAN.splitlines()))


FORMS = {
    "plain": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Study of 2020; final, really\n\n" + CLEAN,
    "export details": "Exported,2020-01-02,,\nRows,3,,\n" + CLEAN,
    "separator line": "sep=,\n" + CLEAN,
    "row of groups": "Who,Measures,,Scores\n" + CLEAN,
    "row of units": CLEAN.replace("y\n", "y\n,mm2,mm2,points\n"),
    "row of dashes": CLEAN.replace("y\n", "y\n-,-,-,-\n"),
    "totals": CLEAN + "Mean,2.5,2600,29\nSD,1,100,1\n",
    "quotes": map_lines(lambda _, line: '"' + line.replace(",", '", "') + '"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "index from pandas": map_lines(lambda n, line: f"{n - 1 if n else ''},{line}"),
    "ids as R's row names": CLEAN.replace("id,", "").replace(",", "\t"),
    "id last": map_lines(lambda _, line: ",".join(line.split(",")[1:] + line.split(",")[:1])),
    "capitals": CLEAN.replace("id,", "ID,").replace(",y", ", Y "),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_give_the_clean_result(load, form):
    cohort = load(FORMS[form])
    assert cohort.X.index.tolist() == ["007", "7", "b"]
    assert cohort.X.columns.tolist() == ["lh_area", "rh_area"]
    np.testing.assert_array_equal(cohort.X, X_CLEAN)
    np.testing.assert_array_equal(cohort.Y, [[28], [29], [30]])
    assert cohort.groups is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table"),
        ("id,a,y\n", "no rows"),
        (CLEAN.replace("b,", "é,").encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("2600.5,", ""), "row 3 has 3 cells"),
        (CLEAN.replace("2600.5", "2600,5"), "row 3 has 5 cells"),
        (CLEAN.replace("2600.5", '"2,600.5"'), "row 3.*'rh_area'.*thousands"),
        (CLEAN.replace("29", "89+"), r"row 3: column 'y' has '89\+'"),
        (CLEAN.replace("2.5", "#DIV/0!"), "row 3: column 'lh_area' has '#DIV/0!'"),
        (CLEAN.replace("2.5", "inf"), "row 3: column 'lh_area' is infinite"),
        ("id;a;y\np;1.234;1\nq;987;2\n", "'1.234' could have a decimal mark or a thousands mark"),
        ('id,note,a,y\np,"5 ft,1.5,1\nq,x,2.5,2\nr,6",3.5,3\n', "row 2: a quotation mark"),
        ("id,hemi,a,y\np,lh,1.5,1\np,rh,2.5,1\n", "a row for each 'hemi'"),
        ("site,code,a,y\nA,p,1.5,1\nA,q,2.5,2\n", "no id column"),
        (CLEAN.partition("\n")[2], "row 1 should name the columns"),
        ("a,b,y\n1.5,2.5,3\n2.5,3.5,4\n", "no id column"),
        (CLEAN.replace(",y", ",yy"), "not found.*: y. The nearest to 'y': yy"),
        (CLEAN.replace("rh_area", "LH_area"), "'lh_area' occurs more than once"),
        ("id,eTIV,y\np,1.5,\nq,2.5,n/a\n", "'y' has no values"),
    ],
)
def test_bad_tables_get_a_message_that_names_the_cause(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


def test_a_long_row_far_below_the_header_is_refused(load):
    with pytest.raises(ValueError, match="402"):
        load(column_of(range(400)) + "\nlast,1,2,5,3\n")


def test_ctrl_c_inside_the_parser_is_not_reported_as_a_bad_file(load, monkeypatch):
    class Interrupted(io.StringIO):
        def read(self, size=-1):
            signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr(tables, "open", lambda *_, **__: Interrupted(CLEAN), raising=False)
    with pytest.raises(KeyboardInterrupt):
        load(CLEAN)


def test_workbook_with_a_cover_sheet_and_an_offset_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    rows = [["Title"], [], ["id", "lh_area", "rh_area", "y"]]
    rows += [[id, *x, y] for id, x, y in zip(["007", 7, "b"], X_CLEAN, [28, "29", 30], strict=True)]
    for row in rows:
        sheet.append([None, *row])
    book.save(path := tmp_path / "book.xlsx")
    cohort = load_cohort(path, targets="y")
    assert cohort.X.index.tolist() == ["007", "7", "b"]
    np.testing.assert_array_equal(cohort.X, X_CLEAN)
    assert cohort.Y["y"].tolist() == [28, 29, 30]

    book.copy_worksheet(sheet)["E4"] = 1
    book.save(path)
    with pytest.raises(ValueError, match=r"several sheets.*book.xlsx#Data"):
        load_cohort(path, targets="y")
    assert load_cohort(f"{path}#Data Copy", targets="y").Y["y"].tolist() == [1, 29, 30]


@pytest.fixture
def sheet():
    sheet = openpyxl.Workbook().active
    for row in csv.reader(CLEAN.splitlines()):
        sheet.append(row if row[0] == "id" else [row[0], *map(float, row[1:])])
    return sheet


def test_distant_formatted_cells_take_no_memory(sheet, tmp_path):
    sheet["XFD1"].font = sheet["A200000"].font = openpyxl.styles.Font(bold=True)
    sheet.parent.save(path := tmp_path / "book.xlsx")
    tracemalloc.start()
    cohort = load_cohort(path, targets="y")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(cohort.X, X_CLEAN)
    assert peak < 2**24  # the rectangle that they span has three billion cells


def test_a_distant_row_keeps_its_number_in_a_message(sheet, tmp_path):
    for column, value in zip("BCD", [4.5, 2800, 25], strict=True):
        sheet[f"{column}5000"] = value
    sheet["A5001"], sheet["B5001"], sheet["C5001"], sheet["D5001"] = "c", 5.5, "absent", 27
    sheet.parent.save(path := tmp_path / "book.xlsx")
    with pytest.raises(ValueError, match=r"500[01]"):
        load_cohort(path, targets="y")


def test_a_sheet_of_scattered_cells_is_refused(sheet, tmp_path):
    for step in range(1, 400):
        sheet.cell(20 * step, 20 * step, 1.5)
    sheet.parent.save(path := tmp_path / "book.xlsx")
    with pytest.raises(ValueError, match="too scattered to be a table"):
        load_cohort(path, targets="y")


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([28, -4, 25, -1, 30], "-4 and -1"),
        ([103, -9999, 99, 120], "-9999"),
        ([0.5, -1.2, -999, 0.3], "-999"),
        ([28, 25, 99, 30, 19], "99"),
        ([22, -1, -3, -7, -8, 30], "-8 and -7 and -3 and -1"),
        ([0.1, -0.2, -1, 0.15], "-1"),
    ],
)
def test_codes_stop_the_run_until_they_are_declared(load, values, codes):
    with pytest.raises(ValueError, match=f"'y' has {codes}, .*--missing"):
        load(column_of(values))
    declared = [float(code) for code in codes.split(" and ")]
    kept = [value for value in values if value not in declared]
    assert load(column_of(values), missing=declared).Y["y"].tolist() == kept
    for none in ["none", "y=none", {"Y": "none"}]:
        assert load(column_of(values), missing=none).Y["y"].tolist() == values


@pytest.mark.parametrize(
    "values",
    [
        [-1, -0.5, 0, 1, 2.5],
        [-4, -3, -2, -1, 0, 1],
        [85, 99, 120, 140],
        [70, 80, 95, 99],
        [-50, -20, -12],
    ],
)
def test_real_values_are_not_taken_for_codes(load, values):
    assert load(column_of(values)).Y["y"].tolist() == values


def test_a_code_that_was_not_declared_still_stops(load):
    for missing in ["-4", []]:
        with pytest.raises(ValueError, match="-1, which looks like"):
            load(column_of([28, -4, 25, -1, 30]), missing=missing)


def test_a_declared_code_stays_a_value_among_z_scores(load):
    z = [-1.5, -1, -0.5, 0, 0, 1, -1, 2]
    cohort = load(column_of(z), missing="-4,-1")
    assert cohort.Y["y"].tolist() == z
    assert "real value in 1 column" in said(cohort)
    assert len(load(column_of(z), missing="y=-1").Y) == 6
    assert len(load(column_of([-1.53, -1, -0.41, 0.27, -1]), missing=-1).Y) == 3


def test_checks_cover_only_the_columns_in_use(load):
    text = "id,lh_area,rh_area,age,y\np,1.5,-9999,89+,1\nq,2.5,3.5,70,2\n"
    assert load(text, exclude="RH_*").X.columns.tolist() == ["lh_area"]
    cohort = load(text, covariates="age", missing=["-9999", "age=89+"])
    np.testing.assert_array_equal(cohort.X, [[1.5, np.nan, np.nan], [2.5, 3.5, 70]])


def test_a_thickness_of_zero_is_missing(load):
    cohort = load(column_of([2.5, 0, 2.7], "lh_insula_thickness"))
    np.testing.assert_array_equal(cohort.X["lh_insula_thickness"], [2.5, np.nan, 2.7])
    assert load(column_of([-0.5, 0, 1.5], "lh_insula_thickness")).X.notna().all(axis=None)


def test_only_measures_become_features_in_a_shared_file(load):
    stem = "lh_region"
    rng = np.random.default_rng(0)
    measures = pd.DataFrame(rng.normal(size=(30, 12))).add_prefix(stem)
    rest = {
        "row_no": np.arange(30),
        "scanID": rng.integers(10_000, 90_000, 30),
        "IMAGEUID": rng.integers(10_000, 90_000, 30),
        "family": rng.integers(1, 9, 30),
        "visit": 1,
        "remark": "fine",
        "scanned": "01.02.2020",
        "Age": rng.uniform(60, 80, 30),
        "ADAS13": rng.uniform(5, 40, 30),
        "clock": rng.integers(0, 6, 30),
        "y_late": rng.normal(size=30),
        "y": rng.normal(size=30),
    }
    text = measures.assign(**rest).rename(index="s{}".format).to_csv(index_label="id")
    cohort = load(text, groups="family")
    assert cohort.X.columns.tolist() == measures.columns.tolist()
    left_out = {name for note in cohort.notes for name in note.items}
    assert left_out == rest.keys() - {"y", "family", "visit"}
    asked = load(text, include=[f"{stem}?", "adas13", "y", "id"], covariates="family")
    assert asked.X.columns.tolist() == [*measures.columns[:10], "ADAS13", "family"]


@pytest.mark.parametrize(
    "options",
    [
        {"include": "nothing*"},
        {"exclude": "nothing*"},
        {"missing": "nothing=1"},
        {"where": "nothing=1"},
        {"where": "nothing"},
        {"id": "nothing"},
        {"visit": "nothing"},
        {"groups": "nothing"},
        {"categorical": "nothing"},
    ],
)
def test_a_mistyped_option_is_never_ignored(load, options):
    with pytest.raises(ValueError, match="nothing"):
        load(CLEAN, **options)


@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.text(',;\t\n" .-e0a\0', max_size=3))))
def test_damaged_tables_give_a_result_or_a_value_error(tmp_path_factory, edits):
    text = CLEAN
    for position, new in edits:
        text = text[:position] + new + text[position + 1 :]
    (path := tmp_path_factory.mktemp("fuzz") / "table.csv").write_text(text)
    try:
        cohort, message = load_cohort(path, targets="y"), ""
    except ValueError as error:
        cohort, message = None, str(error)
    if cohort is None:
        assert "table.csv" in message or "olumn" in message or "--" in message
    else:
        assert cohort.X.index.equals(cohort.Y.index)
        assert not np.isinf(cohort.X.to_numpy()).any()


def test_text_far_down_a_long_table_is_found_and_the_rest_read_as_usual(tmp_path):
    """pandas parses so wide a table in several chunks."""
    header = "id;y;" + ";".join(f"m{j}" for j in range(2000))
    rows = [f"s{i};{i % 7};" + ";".join([f"{i},5"] * 2000) for i in range(700)]
    rows[-1] = rows[-1].replace("699,5", "89+", 1)
    path = tmp_path / "long.csv"
    path.write_text("\n".join([header, *rows]))
    with pytest.raises(ValueError, match=r"89\+"):
        load_cohort(path, targets="y", include="m*")
    values = load_cohort(path, targets="y", include="m*", missing="m0=89+").X["m0"]
    assert values[["s1", "s698"]].tolist() == [1.5, 698.5]

import gzip
import io
import os
import re
import warnings

import numpy as np
import pytest

import distarray as da
from distarray import Shard
from distarray.io import dialect, lines
from tests.harness import LAYOUTS, assert_same, line, place, sample

A = sample(12, 3)
ROWS = [",".join(map(str, row)) for row in A]
CSV = "\n".join(ROWS) + "\n"
WITH_COMMAS = CSV.replace(",", ";").replace(".", ",")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(lines, "BATCH_BYTES", 40)


@pytest.fixture
def saved(folder):
    def save(content, name="t.csv"):
        data = content if isinstance(content, bytes) else content.encode()
        da.on_root((folder / name).write_bytes, data)
        return folder / name

    return save


def _quoted(row):
    return ",".join(f'"{cell}"' for cell in row.split(","))


SAVED_BY_PEOPLE = {
    "clean": CSV,
    "bom": "\ufeff" + CSV,
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "blank lines": "\n" + CSV.replace("\n", "\n\n  \n"),
    "no final newline": CSV.strip(),
    "quotes": "\r\n".join(map(_quoted, ROWS)),
    "minus signs": CSV.replace("-", "\u2212"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + CSV).encode("utf-16-be"),
    "utf-16, unmarked": CSV.encode("utf-16-le"),
    "utf-32": CSV.encode("utf-32"),
    "bom and comment": "\ufeff# made\n" + CSV,
    "comments like errors": "#N/A marks gaps\n#TODO!\n" + CSV.replace("\n", " # no #REF! here\n"),
    "latin-1 comment": b"# Gr\xf6\xdfe\n" + CSV.encode(),
    "end of file mark": CSV + "\x1a",
    "header": "a,b,c\n" + CSV,
    "title": '# made\n"Run 7, May",,\n2024,,\nRate,100,\n\n"a, m",b,2m_c\n[m],[s],%\n' + CSV,
    "no units": "a,b,c\n-,-,-\n" + CSV,
    "latin-1 header": b"Gr\xf6\xdfe,\xb5,\xb0C\n" + CSV.encode(),
    "semicolons": CSV.replace(",", ";"),
    "decimal commas": "sep=;\r\na, m;b;c\r\n" + WITH_COMMAS.replace("\n", "\r\n") + ";;\r\n",
    "decimal commas in utf-16": ("a\tb\tc\n" + WITH_COMMAS.replace(";", "\t")).encode("utf-16"),
    "quoted decimal commas": re.sub("([^;\n]+)", r'"\1"', WITH_COMMAS).replace(";", ","),
    "spaces": "a b c\n" + CSV.replace(",", "  "),
    "spaces and decimal commas": WITH_COMMAS.replace(";", " "),
    "bars": CSV.replace(",", " | "),
    "empty rows": ",,\n" + CSV + '"",,\n' * 20 + ",,",
    "last delimiter": "a,b,c,\n" + CSV.replace("\n", ",\n"),
    "last delimiter, once": CSV.strip() + ",",
    "last semicolon": "a;b;c\n" + WITH_COMMAS.replace("\n", ";\n"),
}
READERS = {
    "load": da.load,
    "loadtxt": da.loadtxt,
    "loadtxt with commas": lambda path: da.loadtxt(path, delimiter=","),
}


@pytest.mark.parametrize("form", SAVED_BY_PEOPLE)
def test_files_as_people_save_them(saved, form):
    path = saved(SAVED_BY_PEOPLE[form])
    for read in READERS.values():
        assert_same(x := read(path), A)
        assert x.placements == (Shard(0),)


NAN = np.nan
TABLES = {
    "a;b\n1,500;2\n" + "3;4\n" * 20 + "0,25;1.234,5\n": [[1.5, 2], *[[3, 4]] * 20, [0.25, 1234.5]],
    '"1,234.5","2,000,000"\n3.5,4\n': [[1234.5, 2e6], [3.5, 4]],
    "a,b,c\n1,NA,\n,#N/A,\n3,4,\n": [[1, NAN, NAN], [NAN, NAN, NAN], [3, 4, NAN]],
    "a\tb\tc\n1\t\t3\n4\t5\t\n": [[1, NAN, 3], [4, 5, NAN]],
    "1,,\n2,3,4\n": [[1, NAN, NAN], [2, 3, 4]],
    "a,b\n1,5\n": [[1, 5]],
    "1,5\n2,25\n": [[1, 5], [2, 25]],
    "Run 7\np\n1.5\n2\n": [1.5, 2],
    "PK\n1.5\n2\n": [1.5, 2],
}


@pytest.mark.parametrize("content", TABLES)
def test_load_reads_a_table_without_options(saved, content):
    assert_same(da.load(saved(content)), np.array(TABLES[content], float))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("p\n1,5\n2,25\n", "line 2 .* two numbers or one"),
        ("Pressure, kPa\n1,5\n2,25\n", "line 2 .* two numbers or one"),
        ("1,05\n2,25\n", "line 1 .* two numbers or one"),
        ("a;b\n1;1,500\n2;2,250\n", "line 2 has '1,500', whose comma may be"),
        ("1;2,5\n" * 300 + "1.250;3\n", "line 1 has '2,5', but line 301 has '1.250'"),
        ("day,p\n2024-01-01,1.5\n2024-01-02,2\n", "line 2 .*'2024-01-01' in column 1.*loadtxt"),
        ("id,2020\n1,2.5\n3,4.5\n", "line 1 .*'id' in column 1"),
        ("a,b\n1,2.5\nTotal,2.5\n", "line 3 .*'Total'"),
        ("1,2,\n" * 300 + "1,2,3\n", "line 301 .* 3 columns"),
        ("1,2.5\n3,4.5\na,b,c\n" + CSV, "line 3 "),
        ("1,9007199254740993,3\n", "line 1 has 9007199254740993 .* would round"),
        ("1.5,2\n" * 300 + "2.5,1.#INF\n", "line 301 .*'1.#INF' in column 2"),
        ("1.5\n-1.#IND00e+000\n2\n", "line 2 .*'-1.#IND00e"),
        ("", "has no rows"),
    ],
    ids=lambda value: value[:20],
)
def test_load_names_what_is_ambiguous(saved, content, message):
    with pytest.raises(da.FileFormatError, match=message):
        da.load(saved(content))


def test_load_joins_indexes_and_places_tables(saved):
    paths = [saved("a,b,c\n" + CSV, "t.dat"), saved(gzip.compress(CSV.encode()), "t.csv.gz")]
    x = da.load(paths, index=np.s_[8:15], placements=Shard(1))
    assert_same(x, np.vstack([A, A])[8:15])
    assert x.placements == (Shard(1),)
    with pytest.raises(ValueError, match="is a text table"):
        da.load(paths[0], key="a")


def test_arguments_apply_to_the_table_that_is_found(saved):
    path = saved("Run 7\nname;t;p\n" + "".join(f"run 1, part {k};{k};{k},5\n" for k in range(9)))
    got = da.loadtxt(path, usecols=(2, 1), max_rows=4)
    assert_same(got, np.arange(4)[:, None] + [0.5, 0])
    assert da.loadtxt(saved("p\n1,5\n2\n"), delimiter=";").tolist() == [1.5, 2]
    with open(saved("2 3\na b c\n" + CSV.replace(",", " "))) as file:
        assert da.loadtxt(file.name, max_rows=1).tolist() == [2, 3]
        assert da.loadtxt(file, max_rows=1).tolist() == [2, 3]
        assert_same(da.loadtxt(file, max_rows=5), A[:5])
        assert_same(da.loadtxt(file), A[5:])


def _labels():
    seen = {}
    return {0: lambda label: seen.setdefault(label, len(seen))}


NAMED = "".join(f"{'xyz'[k % 3] * (1 + k // 4)},{k}\n" for k in range(20))
RECORD = [("name", "U4"), ("n", "i2")]
ARGUMENTS = [
    (CSV, {"skiprows": 2, "usecols": (-1, 0), "dtype": "f4"}),
    (CSV, {"usecols": 1}),
    (CSV, {"usecols": 1, "ndmin": 2}),
    (CSV, {"unpack": True}),
    ("# a\n" + CSV, {"max_rows": 7}),
    (CSV, {"skiprows": 11}),
    (CSV, {"skiprows": 11, "ndmin": 2}),
    (CSV, {"skiprows": 99}),
    ("4", {}),
    ("4", {"ndmin": 1}),
    ("", {"ndmin": 2}),
    ("// a\n1 2 % b\n3\t4\n", {"comments": ["//", "%"], "delimiter": None}),
    (NAMED, {"dtype": str}),
    (NAMED, {"dtype": RECORD}),
    (NAMED, {"dtype": RECORD, "unpack": True}),
    (NAMED, {"converters": _labels}),
    ('5" pipe,2\n' + '"a,\n\nb ""c""",1\n' * 9, {"dtype": str, "quotechar": '"'}),
    ("größe,1\n".encode("cp1252"), {"dtype": str, "encoding": "cp1252"}),
]


@pytest.mark.parametrize(("content", "options"), ARGUMENTS, ids=[str(a[1]) for a in ARGUMENTS])
def test_numpys_arguments(saved, content, options):
    path, results = saved(content), []
    for load in (da.loadtxt, np.loadtxt):
        made = {k: value() if k == "converters" else value for k, value in options.items()}
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results.append(load(path, **{"delimiter": ",", **made}))
    assert_same(*results)


def test_each_rank_parses_its_share(saved, monkeypatch):
    parsed, parse = [], dialect.Dialect.parse_batch
    monkeypatch.setattr(dialect.Dialect, "parse_batch", lambda *a: parsed.extend(a[1]) or parse(*a))
    x = da.loadtxt(saved("1 2\n" * 120), placements=Shard(1))
    assert len(parsed) == 120 // line().size
    assert_same(x, np.tile([1.0, 2.0], (120, 1)))


def test_streams(saved):
    assert_same(da.loadtxt(saved(gzip.compress(CSV.encode()), "t.gz"), delimiter=","), A)
    assert_same(da.loadtxt(ROWS, delimiter=",", like=da.zeros(1)), A)
    with open(saved("a,b,c\n" + CSV), "rb") as file:
        file.readline()
        assert_same(da.loadtxt(file, delimiter=",", max_rows=5), A[:5])
        assert_same(da.loadtxt(file, delimiter=","), A[5:])
    with pytest.raises(da.FileFormatError, match=r"t\.gz is corrupt"):
        da.loadtxt(saved(gzip.compress(CSV.encode())[:-9], "t.gz"), delimiter=",")
    with pytest.raises(FileNotFoundError, match="missing"):
        da.loadtxt(saved("").with_name("missing"))
    if line().size > 1:
        with pytest.raises(ValueError, match="different text"):
            da.loadtxt([f"{line().rank}"])


def _with(number, text):
    return "\n".join([*ROWS[: number - 1], text, *ROWS[number:]])


AMBIGUOUS = [
    ("2024\n" + CSV, "line 2 .* 3 columns, but line 1 has 1.*skiprows=1"),
    ("\n# c\n" + _with(9, "1,,3"), "line 11 .* empty cell in column 2.*converters="),
    (_with(1, "1,n/a,3"), "line 1 .* 'n/a' in column 2"),
    (_with(3, "1,2,#DIV/0!"), "line 3 .* spreadsheet error #DIV/0!.*comments=None"),
    (_with(1, "#N/A,2,3"), "line 1 .* spreadsheet error #N/A in column 1"),
    (_with(6, "#WERT!,2,3"), "line 6 .* spreadsheet error #WERT! in column 1"),
    (_with(2, "#N/A,#N/A,#N/A"), "line 2 .* spreadsheet error #N/A"),
    ("1\n#¡DIV/0!\n3\n", "line 2 .* spreadsheet error #¡DIV/0!"),
    (_with(5, "1,n/a,3"), "line 5 .* 'n/a' in column 2.*converters="),
    (_with(12, '1,"2,5",3'), "line 12 has '2,5', but line 1 has"),
    (_with(7, "1,2,3\udce9").encode(errors="surrogateescape"), "line 7 .*encoding="),
    *[
        (_with(k, "1,2"), f"line {k} .* 2 columns, but line 1 has 3.*usecols=")
        for k in (4, 5, 7, 12)
    ],
]


@pytest.mark.parametrize(("content", "message"), AMBIGUOUS, ids=[a[1] for a in AMBIGUOUS])
def test_messages_give_line_cause_and_remedy(saved, content, message):
    with pytest.raises(ValueError, match=rf"t\.csv: {message}"):
        da.loadtxt(saved(content), delimiter=",")


def test_lines_are_counted_from_the_top_of_the_file(saved):
    path = saved("title\na;b\n" + "1;2\n1;2\r\n1;2\r" * 10 + "1,500;2\n")
    for options in ({}, {"max_rows": 50}):
        with pytest.raises(ValueError, match=r"line 33 has '1,500'.*for decimal commas"):
            da.loadtxt(path, delimiter=";", skiprows=2, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"skip_header": 1},
        {"skip_header": 1, "filling_values": -1, "usecols": (0, 1), "unpack": True},
        {"skip_header": 1, "usecols": 2, "max_rows": 6},
        {"names": True, "dtype": None},
        {"skip_header": 1, "skip_footer": 2},
    ],
    ids=str,
)
def test_genfromtxt(saved, options):
    path = saved("a,b,c\n" + _with(5, "1,,3"))
    x = da.genfromtxt(
        saved(b"\xef\xbb\xbf" + path.read_bytes(), "marked"), delimiter=",", **options
    )
    assert isinstance(x, da.DistArray)
    assert_same(x, np.genfromtxt(path, delimiter=",", **options))


def test_an_error_cell_is_a_cell(saved):
    path = saved("# a,b\n1,2 # one\n#N/A,4\n5,#REF!\n")
    table = np.array([[1, 2], [np.nan, 4], [5, np.nan]])
    assert_same(da.genfromtxt(path, delimiter=","), table)
    assert_same(da.genfromtxt(path, delimiter=",", names=True)["a"], table[:, 0])
    assert_same(da.loadtxt(path, delimiter=",", usecols=1, max_rows=2), table[:2, 1])
    cell = lambda text: np.nan if text[0] == "#" else float(text)  # noqa: E731
    assert_same(da.loadtxt(path, delimiter=",", converters=cell), table)
    quoted = saved('"a\n#b",#N/A\n#N/A,c#d\n', "quoted")
    for dtype in (str, object):
        got = da.loadtxt(quoted, dtype, delimiter=",", quotechar='"')
        assert got.tolist() == [["a\n#b", "#N/A"], ["#N/A", "c"]]
    with pytest.raises(ValueError, match=r"line 1 .* #N/A in column 2"):
        da.loadtxt(saved("1 #N/A\n2 #N/A\n", "spaces"))


def test_whole_tables_are_decoded_like_any_other(saved):
    options = {"delimiter": ",", "names": True, "dtype": None, "skip_header": 1}
    for content in ("title\na,b\n1,x\n".encode("utf-16"), b"Gr\xf6\xdfe\na,b\n1,x # \xe9\n"):
        assert da.genfromtxt(saved(content), autostrip=True, **options).tolist() == (1, "x")
    with pytest.raises(ValueError, match=r"line 3 .*encoding="):
        da.genfromtxt(saved(b"title\na,b\n1,\xe9\n"), **options)


def _numpys(a, **options):
    np.savetxt(text := io.StringIO(), a, **options)
    return text.getvalue()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_savetxt(folder, small_tiles, layout):
    options = {"fmt": "%g", "delimiter": ",", "header": "größe\nb", "footer": "end"}
    with da.config.override(gather_limit=0):
        np.savetxt(folder / "t.csv", place(A, layout), **options)
    assert (folder / "t.csv").read_text() == _numpys(A, **options)


def test_savetxt_of_other_arrays_and_to_other_files(folder, small_tiles):
    records = np.array([("a", k) for k in range(7)], RECORD)
    for a, options in [(A[:, 0], {}), (A * 1j, {}), (A[:0], {}), (records, {"fmt": "%s %d"})]:
        da.savetxt(folder / "t", da.distribute(a), **options)
        assert (folder / "t").read_text() == _numpys(a, **options)
    x = da.distribute(A)
    da.savetxt(folder / "t.gz", (x[:, 0], x[:, 1]), encoding="utf-16")
    assert gzip.decompress((folder / "t.gz").read_bytes()).decode("utf-16") == _numpys(A.T[:2])
    assert _numpys(x) == _numpys(A)
    with open(folder / "open", "w") as file:
        np.savetxt(file, x)
        file.write("end\n")
    line().collective.barrier()
    assert (folder / "open").read_text() == _numpys(A) + "end\n"
    with pytest.raises(ValueError, match="3D"):
        da.savetxt(folder / "bad", da.ones((4, 2, 2)))
    with pytest.raises(TypeError):
        da.savetxt(folder / "bad", da.distribute(records))
    assert sorted(os.listdir(folder)) == ["open", "t", "t.gz"]


GENFROMTXT = {"shared out": {}, "whole": {"skip_footer": 1}}


@pytest.mark.parametrize("how", GENFROMTXT)
def test_genfromtxt_reads_quoted_and_typeset_numbers(saved, how):
    path = saved('"1.5","","-2"\n\u22123.5,\uff11\uff12,4\n' * 5)
    got = da.genfromtxt(path, delimiter=",", **GENFROMTXT[how])
    assert_same(got[:8], np.array([[1.5, np.nan, -2], [-3.5, 12, 4]] * 4))
    assert da.genfromtxt(path, str, delimiter=",")[0].tolist() == ['"1.5"', '""', '"-2"']


@pytest.mark.parametrize("how", GENFROMTXT)
@pytest.mark.parametrize(
    ("delimiter", "cell"),
    [(",", "(3.75)"), (",", "3.75-"), (",", "12%"), (";", "1 200"), (None, "$5")],
)
def test_genfromtxt_says_which_number_it_takes_for_missing(saved, how, delimiter, cell):
    rows = [["1", "2"]] * 20 + [["n/a", cell], ["3", "4"]]
    path = saved("\n".join(map((delimiter or " ").join, rows)))
    options = {"delimiter": delimiter, **GENFROMTXT[how]}
    with pytest.warns(UserWarning, match=f"line 21 has '{re.escape(cell)}' in column 2"):
        assert_same(da.genfromtxt(path, **options), np.genfromtxt(path, **options))
    options["usecols"] = 0
    assert_same(da.genfromtxt(path, **options), np.genfromtxt(path, **options))


@pytest.mark.parametrize("how", GENFROMTXT)
def test_genfromtxt_reads_the_delimiter_and_the_commas_that_the_file_has(saved, how):
    path = saved("a;b;c\n" + WITH_COMMAS)
    for delimiter in (",", ";", None):
        got = da.genfromtxt(path, delimiter=delimiter, skip_header=1, **GENFROMTXT[how])
        assert_same(got[:11], A[:11])
    with pytest.raises(ValueError, match="line 1 has '1,500'"):
        da.genfromtxt(saved("1,500;2\n3;4\n"), delimiter=";", **GENFROMTXT[how])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("Run 7,,\na,b,c\n" + CSV, {"skip_header": 1}, "line 2 .* header .*skip_header=2"),
        ("Run 7,,\na,b,c\n" + CSV, {"names": True}, "line 2 .* header .*skip_header=1"),
        ("Run 7,,\na,b,c\n" + CSV, {"names": True, "dtype": None}, "line 2 .* header"),
        ("Run,7,1\n" + CSV, {}, "line 1 has 'Run' in column 1"),
        (CSV + "Total,1,2\n", {}, "line 13 has 'Total' in column 1"),
        ("x;1,5\ny;2,25\n", {}, "line 1 has ';1,5', which is cut at its comma"),
        ("1;2,5\n3;4,5\n", {"dtype": None}, "delimiter=';'"),
        ("1,2\n3,4.5\n", {"dtype": int}, "line 2 has '4.5' in column 2"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_genfromtxt_says_when_it_takes_a_title_or_a_cut_number_for_data(
    saved, content, options, message
):
    path = saved(content)
    with pytest.warns(UserWarning, match=message):
        got = da.genfromtxt(path, delimiter=",", **options)
    assert_same(got, np.genfromtxt(path, delimiter=",", **options))


def test_genfromtxt_is_quiet_about_labels_and_missing_values(saved):
    path = saved("1,iris,NA\n2,rose,void\n3,iris,4\n5,iris,6\nTotal,,\n")
    options = {"delimiter": ",", "missing_values": "void", "skip_footer": 1}
    assert_same(da.genfromtxt(path, **options), np.genfromtxt(path, **options))


def test_a_return_in_a_header_starts_no_row(folder):
    da.savetxt(folder / "t", da.distribute(A), header="a\r1 2 3")
    assert_same(np.loadtxt(folder / "t"), A)


def test_genfromtxt_counts_columns_back_from_the_end_of_the_first_row(saved):
    path = saved("1 2\n" + "3 4 5\n" * 30)
    assert_same(da.genfromtxt(path, usecols=-1), np.genfromtxt(path, usecols=-1))


def test_no_row_of_data_is_dropped_and_no_header_kept(saved):
    for cell in ('""', "n.d."):
        assert_same(da.load(saved(f"x\n{cell}\n1\n{cell}\n3\n")), np.array([np.nan, 1, np.nan, 3]))
    with pytest.raises(da.FileFormatError, match=r"line 1 .* header of a table from pandas"):
        da.load(saved(",0,1\n0,1.5,2\n1,3,4\n"))
    for cell, cause in {"about 1": "has 'about 1' in column 3", "": "empty cell"}.items():
        path = saved(f"day,town,t\n2024-01-02,Ulm,{cell}\n2024-01-13,Oslo,2\n2024-02-01,Rome,3\n")
        with pytest.raises(da.FileFormatError, match=f"line 2 .*{cause}"):
            da.loadtxt(path, delimiter=",", usecols=2)


@pytest.mark.parametrize(
    "options", [{"usecols": 0}, {"usecols": (0, -1)}, {"dtype": [("x", "f8")]}]
)
def test_a_lone_missing_value_is_a_row_whatever_is_asked_for(saved, options):
    with pytest.raises(da.FileFormatError, match=r"line 302 .*empty cell"):
        da.loadtxt(saved("x\n" + "1.5\n" * 300 + '""\n2\n'), delimiter=",", skiprows=1, **options)


@pytest.mark.parametrize("before", [1, 2, 5, 11])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_row_of_missing_values_is_not_dropped(saved, before, delimiter):
    text = "\n".join(["a,b,c", *ROWS[:before], ",,", *ROWS[before:]])
    path = saved(text.replace(",", delimiter))
    for read in (da.load, lambda path: da.loadtxt(path, delimiter=delimiter, max_rows=12)):
        with pytest.raises(da.FileFormatError, match=f"line {before + 2} has only empty cells"):
            read(path)
    assert_same(
        da.genfromtxt(path, delimiter=delimiter, skip_header=1), np.insert(A, before, NAN, 0)
    )


def test_a_line_inside_quotes_is_no_row_of_empty_cells(saved):
    path = saved('1,"Dear all\n,\nthanks"\n2,"ends with\n,"\n3,c\n')
    assert_same(da.loadtxt(path, delimiter=",", quotechar='"', usecols=0), np.arange(1.0, 4))


def test_an_empty_last_cell_does_not_make_another_column_the_last(saved):
    path = saved("1,2,\n" * 300 + "1,2,3\n")
    with pytest.raises(da.FileFormatError, match=r"line 1 .*empty cell"):
        da.loadtxt(path, delimiter=",", usecols=-1)


def test_genfromtxt_does_not_count_a_line_of_spaces_as_a_row(saved):
    path = saved("1 2\n \n3 4\n5 6\n")
    assert_same(da.genfromtxt(path, delimiter=" ", max_rows=2), np.array([[1.0, 2], [3, 4]]))


def test_full_width_digits_between_tabs(saved):
    assert da.load(saved("\uff11\t2\n3\t4\n")).tolist() == [[1, 2], [3, 4]]

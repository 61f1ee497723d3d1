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
}


@pytest.mark.parametrize("form", SAVED_BY_PEOPLE)
def test_files_as_people_save_them(saved, form):
    x = da.loadtxt(saved(SAVED_BY_PEOPLE[form]), delimiter=",")
    assert_same(x, A)
    assert x.placements == (Shard(0),)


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
    ("a,b,c\n" + CSV, "line 1 .* header .*skiprows=1"),
    ("# made\nMy results\n\na,b,c\n" + CSV, "line 2 .* title.*skiprows=4"),
    ("2024\n" + CSV, "line 2 .* 3 columns, but line 1 has 1.*skiprows=1"),
    (CSV.replace(",", ";"), "line 1 .* semicolons; pass delimiter=';'$"),
    (
        CSV.replace(",", ";").replace(".", ","),
        "line 1 .*delimiter=';'.* decimal commas converters=",
    ),
    (CSV.replace(",", "\t"), r"line 1 .* tabs; pass delimiter='\\t'"),
    (CSV.replace("\n", ",\n"), r"line 1 .* empty cell; pass usecols=range\(3\)"),
    ("\n# c\n" + _with(9, "1,,3"), "line 11 .* empty cell in column 2.*converters="),
    (_with(1, "1,n/a,3"), "line 1 .* 'n/a' in column 2"),
    (_with(3, "1,2,#DIV/0!"), "line 3 .* spreadsheet error #DIV/0!.*comments=None"),
    (_with(1, "#N/A,2,3"), "line 1 .* spreadsheet error #N/A in column 1"),
    (_with(6, "#WERT!,2,3"), "line 6 .* spreadsheet error #WERT! in column 1"),
    (_with(2, "#N/A,#N/A,#N/A"), "line 2 .* spreadsheet error #N/A"),
    ("1\n#¡DIV/0!\n3\n", "line 2 .* spreadsheet error #¡DIV/0!"),
    (_with(8, ",,"), "line 8 .* only empty cells; pass comments=',,'"),
    (_with(5, "1,n/a,3"), "line 5 .* 'n/a' in column 2.*converters="),
    (_with(12, '1,"2,5",3'), "line 12 .*quotechar="),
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
    path = saved("title\na;b\n" + "1;2\n1;2\r\n1;2\r" * 10 + "1,5;2\n")
    for options in ({}, {"max_rows": 50}):
        with pytest.raises(ValueError, match=r"line 33 .*'1,5' in column 1; for decimal commas"):
            da.loadtxt(path, delimiter=";", skiprows=2, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"skip_header": 1, "filling_values": -1, "usecols": (0, 1), "unpack": True},
        {"skip_header": 1, "usecols": 2, "max_rows": 6},
        {"names": True, "dtype": None},
        {"skip_footer": 2},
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
    [(",", "(3.75)"), (",", "3.75-"), (",", "12%"), (";", "3,75"), (";", "1 200"), (None, "$5")],
)
def test_genfromtxt_says_which_number_it_takes_for_missing(saved, how, delimiter, cell):
    rows = [["1", "2"]] * 20 + [["2020-01-01", cell], ["3", "4"]]
    path = saved("\n".join(map((delimiter or " ").join, rows)))
    options = {"delimiter": delimiter, **GENFROMTXT[how]}
    with pytest.warns(UserWarning, match=f"line 21 has '{re.escape(cell)}' in column 2"):
        assert_same(da.genfromtxt(path, **options), np.genfromtxt(path, **options))
    options["usecols"] = 0
    assert_same(da.genfromtxt(path, **options), np.genfromtxt(path, **options))


def test_genfromtxt_names_the_delimiter_that_the_file_has(saved):
    with pytest.warns(UserWarning, match="line 1 is separated by semicolons; pass delimiter=';'"):
        da.genfromtxt(saved("1;2.5\n3;4\n"), delimiter=",")

"""CSV files as people save them."""

import pytest

from support.data_files import load_file

CLEAN = "id,name,amount\n1,Ann,10.10\n2,Bob,0.20\n3,Cy,5.00\n"
ROWS = [("1", "Ann", "10.10"), ("2", "Bob", "0.20"), ("3", "Cy", "5.00")]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN.replace(",", "\t"), ""),
        (CLEAN.replace(",", "|"), ""),
        (CLEAN.replace(",", ", "), ""),
        (GERMAN, ""),
        ("sep=;\n" + GERMAN, ""),
        (CLEAN.replace("\n", "\r\n", 2), ""),
        (CLEAN.replace("\n", "\r"), ""),
        (CLEAN.replace("\n", ",\n"), ""),
        (CLEAN.replace("0\n", "0,\n"), ""),
        ("\n" + CLEAN.replace("\n2", "\n\n  \n,,\n2") + ",,\n\n", ""),
        (CLEAN.replace("\n3", "\nid,name,amount\n3"), ""),
        (CLEAN.encode("utf-8-sig"), ""),
        (CLEAN.encode("utf-16"), ""),
        (CLEAN.encode("utf-16-be"), ""),
        ("Sales\n" + CLEAN, "title rows skipped: 1"),
        ("Sales,,\n,,\n" + CLEAN, "title rows skipped: 1"),
        ('"Sales\nof May"\n\n' + CLEAN, "title rows skipped: 1"),
        ("Sales, May\nBy Ann, Bob\n" + GERMAN, "title rows skipped: 2"),
        ("Account:,12345\nDate:,2024-01-05\n\n" + CLEAN, "title rows skipped: 2"),
        ("# one, two, three, four\n" + CLEAN, "title rows skipped: 1"),
        (CLEAN.replace("amount\n", "amount\n,,[EUR]\n"), "a row of units below the header is skipped"),
        (CLEAN.replace("amount\n", "amount\n--,----,------\n"), "a row of units below the header is skipped"),
        (CLEAN + "Total,,15.30\n", "totals row skipped"),
        (GERMAN + ";Summe;15,30\n\nQuelle: Amt\n", "footer rows skipped: 1; totals row skipped"),
        (CLEAN + "The amounts of one person may be counted twice.,,\n", "footer rows skipped: 1"),
        (CLEAN + ",,15.30\n", "totals row skipped"),
        (CLEAN + "Total,all names,15.30\n", "totals row skipped"),
        (CLEAN + "-" * 30 + "\nCount: 3\nSpent: 3,15.30\n", "footer rows skipped: 3"),
        (CLEAN.replace("0\n", "0\t\n"), ""),
        ("Statement\n" + CLEAN + "-" * 30 + "\nCount: 3" * 5, "title rows skipped: 1; footer rows skipped: 6"),
        (CLEAN + "(3 rows)\n", "footer rows skipped: 1"),
    ],
)
def test_variant_gives_the_rows_of_the_clean_file(tmp_path, content, note):
    table = load_file(tmp_path, content)
    assert table.types == {"id": "BIGINT", "name": "VARCHAR", "amount": "DECIMAL(18,2)"}
    assert (table.rows, table.note) == (ROWS, note)


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("a,a,,A,a_2\n1,2,3,4,5\n", ["a", "a_3", "column3", "A_4", "a_2"], [("1", "2", "3", "4", "5")]),
        ("c1,c0\n1,x\n", ["c1", "c0"], [("1", "x")]),
        ('"a ""b""",it\'s\n1,2\n', ['a "b"', "it's"], [("1", "2")]),
        (",name\n0,Ann\n1,Bob\n", ["column1", "name"], [("0", "Ann"), ("1", "Bob")]),
        ("name,\nAnn,1\nBob,2\n", ["name", "column2"], [("Ann", "1"), ("Bob", "2")]),
        ("a,,c\nx,y,z\nu,v,w\n", ["a", "column2", "c"], [("x", "y", "z"), ("u", "v", "w")]),
        ("1,Ann\n2,Bob\n", ["column1", "column2"], [("1", "Ann"), ("2", "Bob")]),
        ("Title\nland,2020,2021\nDE,5,6\nFR,7,8\n", ["land", "2020", "2021"], [("DE", "5", "6"), ("FR", "7", "8")]),
        ("Title,\nname,city\nAnn,Rome\n", ["name", "city"], [("Ann", "Rome")]),
        ("a,b\n", ["a", "b"], []),
        ("name\nSmith, J\nBob\nAl\n", ["name"], [("Smith, J",), ("Bob",), ("Al",)]),
        ("full name\n\nAnn\nBob\n", ["full name"], [("Ann",), ("Bob",)]),
        ("amount\n1,5\n2,5\n", ["amount"], [("1.5",), ("2.5",)]),
        ("a\tb\nx, y, z\t1\nq, r, s\t2\n", ["a", "b"], [("x, y, z", "1"), ("q, r, s", "2")]),
        ("a,b\n#1,2\n#3,4\n", ["a", "b"], [("#1", "2"), ("#3", "4")]),
        ('a,b\n1,"x\n\nTotal: y z"\n', ["a", "b"], [("1", "x\n\nTotal: y z")]),
        ('a,b\n1,"x\\"y"\n2,"z"\n', ["a", "b"], [("1", 'x"y'), ("2", "z")]),
        ('a\tb\n1\t"Weird" Al\n2\t"x\n', ["a", "b"], [("1", '"Weird" Al'), ("2", '"x')]),
        ('a,b\n1,5" disk\n2,x\n', ["a", "b"], [("1", '5" disk'), ("2", "x")]),
        ("firm,sales\nBP,5\nShell,6\nTotal,7\n", ["firm", "sales"], [("BP", "5"), ("Shell", "6"), ("Total", "7")]),
        ("a,b\nx,1\n\nNew York,\n", ["a", "b"], [("x", "1"), ("New York", None)]),
        ("a,b,c\nx,1,2\n\nBob,,\n", ["a", "b", "c"], [("x", "1", "2"), ("Bob", None, None)]),
        ("a,b,c\nx,,\ny,unknown,z\nw,1,v\nu,2,t\n", ["a", "b", "c"], None),
    ],
)
def test_header_and_rows_are_found(tmp_path, content, names, rows):
    table = load_file(tmp_path, content)
    assert list(table.types) == names
    assert table.rows == rows if rows is not None else len(table.rows) == content.count("\n") - 1


@pytest.mark.parametrize(
    "content",
    [
        "title,year\nAlien,1979\nHeat,1995\nTotal Recall,\n",
        "id,title\n1,Alien\n2,Heat\n3,Total Recall\n",
        "title,awards,year\nAlien,0,1979\nHeat,0,1995\nTotal Recall,0,1990\n",
        "name,a,b\nx,1,1\ny,2,1\nz,4,1\n,7,1\n",
        "name,a\nx,1\ny,2\n,3\n",
        "name,a,b\nWidget,x,s\nBolt,6,25\nNut,7,35\nScrew,8,40\n",
    ],
)
def test_row_that_resembles_totals_or_units_is_kept(tmp_path, content):
    assert len(load_file(tmp_path, content).rows) == content.count("\n") - 1


def test_row_names_of_r_get_a_column(tmp_path):
    table = load_file(tmp_path, '"mpg"\t"cyl"\n"Mazda"\t21\t6\n"Fiat"\t32\t4\n')
    assert list(table.types) == ["column1", "mpg", "cyl"]
    assert table.rows == [("Mazda", "21", "6"), ("Fiat", "32", "4")]


def test_short_rows_are_padded_and_counted(tmp_path):
    table = load_file(tmp_path, "a,b,c\n1,2,3\n4,5\n6,7,8\n")
    assert table.rows == [("1", "2", "3"), ("4", "5", None), ("6", "7", "8")]
    assert table.note == "rows with too few fields, padded with NULL: 1"


def test_value_longer_than_duckdbs_default_line_limit_is_read(tmp_path):
    table = load_file(tmp_path, f"a,b\n1,{'x' * 3_000_000}\n2,y\n")
    assert [len(value) for value in table.get_column("b")] == [3_000_000, 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,x\n2,secret,y\n3,z\n", "line 3 has 3 fields, and the header has 2"),
        ('a,b\n1,x\n2,"secret\n3,z\n', "line 3 has an unclosed or misplaced quote"),
        ('a,"b\n1,secret\n', "unclosed quote"),
        ("", "it is empty"),
        ("\n,,\n", "it is empty"),
        ("<!DOCTYPE html><p>secret", "HTML"),
        (bytes(range(256)) * 8, "not a text file"),
        (("a,b\n" + "1,Zoë Müller-Françoise à Genève\n").encode() + b"2,\xe9\n", "Save it as UTF-8"),
    ],
    ids=range(8),
)
def test_unreadable_file_names_the_cause_and_quotes_no_value(tmp_path, content, cause):
    read_error = load_file(tmp_path, content).read_error
    assert cause in read_error
    assert "secret" not in read_error


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Jürgen Müller", "José Muñoz", "Françoise", "£10", "€5"]),
        ("cp1252", ["Muñoz"]),
        ("cp1252", ["£10"]),
        ("cp1252", ["Città"]),
        ("cp1252", ["Se Você Pensa", "Você Fugiu"]),
        ("gbk", ["San José High"]),
        ("cp1250", ["Łukasz Żółć", "Paweł Wałęsa"]),
        ("cp1251", ["Иван Петров", "Москва"]),
        ("gb18030", ["张三", "北京市朝阳区"]),
        ("cp932", ["山田太郎", "さとう"]),
    ],
)
def test_windows_encoding_is_found_far_from_the_start(tmp_path, encoding, names):
    text = "id,name\n" + f"1,{'a' * 1000}\n" * 400 + "".join(f"2,{name}\n" for name in names)
    table = load_file(tmp_path, text.encode(encoding))
    assert table.get_column("name")[400:] == names
    assert "encoding detected as" in table.note

from seldet.cli.tables import print_table


def test_numeric_class_names_stay_text(capsys):
    print_table(["0", "1"], [["007", "0.500"], ["1e3", 12]])
    assert capsys.readouterr().out.splitlines() == ["0        1", "007  0.500", "1e3     12"]


def test_wide_and_combining_characters_are_aligned(capsys):
    print_table(["class", "AP"], [["猫", 1], ["e\u0301", 2]])
    assert capsys.readouterr().out.splitlines() == ["class  AP", "猫      1", "e\u0301       2"]


def test_table_without_rows_prints_header(capsys):
    print_table(["class", "AP"], [])
    assert capsys.readouterr().out == "class  AP\n"

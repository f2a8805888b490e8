from seldet.experiments.tables import Table


def test_markdown_formats_cells_by_value_type():
    table = Table("Totals", [{"": "detections", "all": 98023}, {"": "007", "all": 0.7216, "filtered": 0.4}])
    heading, _, header, separator, *rows = table.to_markdown().splitlines()
    assert heading == "## Totals" and set(separator) == {"|", "-"}
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in (header, *rows)] == [
        ["", "all", "filtered"],
        ["detections", "98,023", "–"],
        ["007", "0.722", "0.400"],
    ]

import re
from dataclasses import fields

import pytest
from seldet.cli.main import main
from seldet.training import Recipe


def test_help_lists_common_options_before_advanced_group(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--help"])
    common_help, advanced_help = capsys.readouterr().out.split("\nadvanced:\n")
    assert set(re.findall(r"--([\w-]+)", common_help)) == {
        *("help", "output", "split", "preset", "classes", "seed", "unlabelled-as-background", "overwrite"),
        *("jobs", "cache", "scheduler", "quiet"),
    }
    recipe_options = {field.name.replace("_", "-") for field in fields(Recipe)}
    assert set(re.findall(r"^  --([\w-]+)", advanced_help, re.MULTILINE)) == recipe_options - {"classes"}

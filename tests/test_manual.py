"""The manual's Python blocks and example commands, run page by page on tiny datasets; and its links."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from seldet.cli.main import main
from seldet.training import PRESETS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
UNRUNNABLE_PATTERN = re.compile(r"\b[A-Z]{3,}|\[|--scheduler")  # a synopsis, or it needs VOC2007 or a cluster
LABEL_REPLACEMENTS = {">cat<": ">crow<", ">cup<": ">blue tit<"}


def extract_examples(page):
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        commands = [line.partition("  #")[0] for line in block.splitlines() if line.startswith("seldet ")]
        if language == "python":
            yield "python", block
        elif not language:
            yield from (("shell", command) for command in commands if not UNRUNNABLE_PATTERN.search(command))


@pytest.fixture
def working_directory(demo_run, tmp_path, monkeypatch):
    """A directory with the files that the manual names, and presets that train quickly."""
    for name, recipe in list(PRESETS.items()):
        monkeypatch.setitem(
            PRESETS, name, replace(recipe, descriptors=("sift",), words=32, side=128, boxes=100)
        )
    monkeypatch.chdir(tmp_path)
    for name in "my-dataset", "birds", "more-birds":
        shutil.copytree(demo_run.dataset, name)
    for path in tmp_path.glob("*birds/Annotations/*.xml"):
        path.write_text(
            re.sub("|".join(LABEL_REPLACEMENTS), lambda match: LABEL_REPLACEMENTS[match[0]], path.read_text())
        )
    shutil.copytree(demo_run.dataset / "JPEGImages", "photos", ignore=shutil.ignore_patterns("train-*"))
    Path("new-photos").mkdir()
    for name in "photo.jpg", "new-photos/a.jpg":
        shutil.copy("photos/test-00.jpg", name)
    shutil.copy(demo_run.model, "model.h5")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(extract_examples(page))], ids=lambda page: page.stem
)
def test_examples_run(page, working_directory, request):
    namespace = {}
    for language, example in extract_examples(page):
        if re.search(r"detect voc|--preset deep", example):
            request.getfixturevalue("backbone")
        if language == "python":
            exec(compile(example, page.name, "exec"), namespace)
        else:
            assert main(shlex.split(example.partition(" > ")[0])[1:]) == 0, example


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target_path = page.parent / file_name if file_name else page
        assert target_path.exists(), file_name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(encoding="utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]

import csv
import json

import pytest
from PIL import Image
from seldet import Detector


@pytest.fixture(params=["tif", "png"])
def multipage_path(request, demo_run, files):
    """A multi-page TIFF or animated PNG of the three test images."""
    pages = [Image.open(path) for path in sorted(demo_run.dataset.glob("JPEGImages/test-*"))]
    path = files.root / f"stack.{request.param}"
    pages[0].save(path, save_all=True, append_images=pages[1:])
    return path


def test_detect_and_propose_write_outputs_per_page(seldet, demo_run, multipage_path, tmp_path):
    cli_result = seldet("detect", demo_run.model, multipage_path, "--draw", tmp_path / "drawn")
    records, model = list(map(json.loads, cli_result.output.splitlines())), Detector.load(demo_run.model)
    assert cli_result.status == 0 and [record["page"] for record in records] == [0, 1, 2]
    for record, image_path in zip(records, sorted(demo_run.dataset.glob("JPEGImages/test-*")), strict=True):
        assert record["detections"] == model.detect(image_path, jobs=1).to_dicts()
        assert (tmp_path / "drawn" / f"{record['image']}.jpg").exists()
    counts_csv = seldet("detect", demo_run.model, multipage_path, "--format", "counts").output
    assert [row["page"] for row in csv.DictReader(counts_csv.splitlines())] == ["0", "1", "2"]
    assert (
        seldet(
            "detect", demo_run.model, multipage_path, "--format", "xml", "-o", multipage_path.parent
        ).status
        == 0
    )
    assert len(list(multipage_path.parent.glob("stack.page-*.xml"))) == 3
    assert len(seldet("propose", multipage_path, "--max-boxes", 1).output.splitlines()) == 3


def test_check_and_evaluate_report_labelled_multipage_image(seldet, multipage_path, files):
    files.write_xml("stack.xml"), files.write_samples("a")
    cli_result = seldet("check", files.root)
    assert cli_result.status == 1
    assert f"{multipage_path}: has 3 pages" in cli_result.output and "Usable images: 1" in cli_result.output
    cli_result = seldet("evaluate", files.root, files.write_file("out/cat.txt", "a 0.05 11 11 30 40"))
    assert cli_result.status == 1 and "has 3 pages" in cli_result.messages

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from seldet import SeldetError
from seldet.datasets import Problem, load_dataset
from seldet.datasets.results.output_checks import check_replacement
from seldet.evaluation import evaluate_detections
from seldet.evaluation.report.page import write_report
from seldet.imaging import Detections
from seldet.runtime.parallel.workers import Workers

CLASS_NAME = '<b>кот</b> & "co"'  # needs HTML escaping


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    executable = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("no chromium on PATH; set CHROMIUM")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable)


def open_report(browser, files, evaluation, **options):
    report_path = files.root / "report.html"
    write_report(evaluation, report_path, workers=Workers(1), **options)
    page = browser.new_page()
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(report_path.as_uri())
    assert events == [page.url], "the page must load no external resources and log no messages"
    return page


def make_evaluation(files):
    """Evaluate a false positive followed by a true positive in each of two images.

    Only the first image's detections reach the score threshold.
    """
    boxes, labels = np.array([[50, 0, 60, 8.0], [10, 10, 30, 40]]), np.array([CLASS_NAME] * 2)
    detections = [Detections(boxes, np.array(scores), labels) for scores in ([0.9, 0.8], [0.3, 0.2])]
    samples = load_dataset(files.root).samples
    evaluation = evaluate_detections(samples, detections, "voc10", thresholds={CLASS_NAME: 0.8})
    return replace(evaluation, problems=(Problem(CLASS_NAME),))


def test_report_shows_metrics_at_score_threshold(browser, files):
    files.write_samples("a", "b&amp;", objects=[(CLASS_NAME, 11, 11, 30, 40)])
    evaluation = replace(make_evaluation(files), trained_on=2)
    page = open_report(
        browser, files, evaluation, title=CLASS_NAME, proposal_recall={CLASS_NAME: 0.75}, source=CLASS_NAME
    )
    assert page.title() == CLASS_NAME and page.locator("b").count() == 0
    assert page.inner_text("#source") == f"{CLASS_NAME}, evaluated on 2 images with 2 objects."
    assert page.inner_text("#map") == "mAP 0.500" and "trained on 2" in page.inner_text("#leakage-warning")
    assert page.inner_text("#summary") == f"{CLASS_NAME}: recall 50%, precision 50%"
    headings, cells = (page.locator(f"#classes {tag} tr > *").all_inner_texts() for tag in ("thead", "tbody"))
    assert dict(zip(headings, cells, strict=True)) == {
        "class": CLASS_NAME,
        "AP": "0.500",
        "threshold": "0.80",
        "precision": "0.500",
        "recall": "0.500",
        "F1": "0.500",
        "objects": "2",
        "false negatives": "1",
        "false positives": "1",
        "localisation error": "0",
        "classification error": "0",
        "background": "1",
        "duplicate": "0",
        "proposal recall": "0.750",
    }
    assert page.locator("#confusion-matrix td").all_inner_texts() == ["1", "1", "1", ""]
    assert page.get_attribute("polyline", "points") == "0,200 100,100 100,133 200,100"
    assert (page.get_attribute("circle", "cx"), page.get_attribute("circle", "cy")) == ("100", "100")
    assert page.locator("figcaption").all_inner_texts() == [
        "1 TP, 1 FP, 0 FN\na",
        "0 TP, 0 FP, 1 FN\nb&amp;",
        "0.80, true positive\na",
        "0.90, background\na",
        "false negative\nb&amp;",
    ]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_report_omits_galleries_without_image_files(browser, files):
    for file_name in ("a.xml", "b.xml"):
        files.write_xml(file_name, [(CLASS_NAME, 11, 11, 30, 40)])
    page = open_report(browser, files, make_evaluation(files))
    assert page.locator("polyline").count() == 1 and "no galleries" in page.inner_text("body")


def test_report_limits_matrix_and_galleries_with_200_classes(browser, files):
    class_names = np.array([f"class {class_index}" for class_index in range(200)])
    files.write_samples("a", objects=[(class_name, 11, 11, 30, 40) for class_name in class_names] * 3)
    detections = Detections(np.tile([10.0, 10, 30, 40], (200, 1)), np.ones(200), class_names)
    page = open_report(browser, files, evaluate_detections(load_dataset(files.root).samples, [detections]))
    assert page.locator("polyline").count() == 200
    assert page.locator("#confusion-matrix tbody tr").count() == 21
    assert page.locator("img").count() == 1 + 40 * 3


def test_report_is_replaceable_only_by_another_report(files):
    files.write_samples("a", "b", objects=[(CLASS_NAME, 11, 11, 30, 40)])
    report_path = files.root / "report.html"
    write_report(make_evaluation(files), report_path, workers=Workers(1))
    check_replacement(report_path, "report")
    with pytest.raises(SeldetError, match="--overwrite"):
        check_replacement(report_path, "detections")

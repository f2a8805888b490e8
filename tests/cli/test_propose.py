import json

import pytest
from seldet.datasets.results.proposal_files import read_proposals
from seldet.proposals import Search, selective_search


def test_printed_proposals_match_api(seldet, files):
    image_path = files.write_image("photo.png")
    cli_result = seldet("propose", image_path, "--max-boxes", 3)
    assert cli_result.status == 0
    assert json.loads(cli_result.output)["boxes"] == selective_search(image_path, max_boxes=3).boxes.tolist()


def test_interrupted_run_resumes(seldet, files, tmp_path, monkeypatch):
    for stem in "abc":
        files.write_image(f"{stem}.png")
    original_run, call_count = Search.run, 0

    def interrupt_third_call(self, image, jobs):
        nonlocal call_count
        call_count += 1
        if call_count == 3:
            raise KeyboardInterrupt
        return original_run(self, image, jobs)

    monkeypatch.setattr(Search, "run", interrupt_third_call)
    output_path = tmp_path / "out.h5"
    command = ["propose", files.root, "-o", output_path, "--cache", tmp_path / "cache"]
    assert seldet(*command).status == 130 and not output_path.exists()
    assert seldet(*command).status == 0 and call_count == 4
    assert all(len(boxes) for boxes in read_proposals(output_path, ["a", "b", "c"]))
    assert seldet(*command, "--mode", "single").status == 0 and call_count == 7


def test_unreadable_image_is_reported_and_keeps_its_index(seldet, files, tmp_path):
    files.write_file("a.jpg", "not an image")
    files.write_image("b.jpg")
    cli_result = seldet("propose", files.root, "-o", tmp_path / "out.mat")
    assert cli_result.status == 1 and "a.jpg" in cli_result.messages
    assert [len(boxes) > 0 for boxes in read_proposals(tmp_path / "out.mat", ["a", "b"])] == [False, True]


@pytest.mark.parametrize("file_name", ["bad.jpg", "missing.jpg"])
def test_no_output_is_written_without_readable_image(seldet, files, tmp_path, file_name):
    files.write_file("bad.jpg", "not an image")
    cli_result = seldet("propose", files.root / file_name, "-o", tmp_path / "out.h5")
    assert cli_result.status == 1 and file_name in cli_result.messages and not (tmp_path / "out.h5").exists()


def test_output_does_not_overwrite_image(seldet, files):
    image_path = files.write_image("a.jpg")
    original_content = image_path.read_bytes()
    assert seldet("propose", image_path, "-o", image_path).status == 1
    assert image_path.read_bytes() == original_content

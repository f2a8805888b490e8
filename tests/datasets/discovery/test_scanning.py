"""Discovery of VOC datasets in the directory layouts that labelling tools produce."""

import pytest
from PIL import Image
from seldet import SeldetError, check
from seldet.datasets import TESTING_SPLITS, Problem, condense, find_images, load_dataset


def get_ids(dataset):
    return [sample.id for sample in dataset.samples]


def load_image_paths(root):
    samples = load_dataset(root, "all").samples
    return {
        sample.annotation_path.name: sample.path and sample.path.relative_to(root).as_posix()
        for sample in samples
    }


def test_one_annotation_directory_matches_per_split_image_directories(files):
    files.write_image("JPEGImages-trainval/a.jpg"), files.write_image("JPEGImages-test/b.jpg")
    files.write_xml("Annotations/a.xml"), files.write_xml("Annotations/b.xml")
    assert load_image_paths(files.root) == {
        "a.xml": "JPEGImages-trainval/a.jpg",
        "b.xml": "JPEGImages-test/b.jpg",
    }
    assert get_ids(load_dataset(files.root, prefer=TESTING_SPLITS)) == ["b"]


def test_per_class_annotation_files_are_merged(files):
    files.write_image("images/a.jpg")
    for class_name in ("disc", "spot"):
        files.write_xml(f"labels/{class_name}/a.xml", [(class_name, 1, 1, 20, 20)])
    dataset = load_dataset(files.root)
    assert ([sample.labels.tolist() for sample in dataset.samples], dataset.problems) == (
        [["disc", "spot"]],
        (),
    )


@pytest.mark.parametrize(("xmax", "problem_count"), [(30, 0), (35, 1)])
def test_second_annotation_version_adds_no_objects(files, xmax, problem_count):
    files.write_image("images/a.jpg"), files.write_image("images/b.jpg"), files.write_xml("labels/a.xml")
    files.write_xml("labels2/a.xml", [("cat", 11, 11, xmax, 40)]), files.write_xml("labels2/b.xml")
    dataset = load_dataset(files.root)
    assert [sample.boxes.tolist() for sample in dataset.samples] == [[[10, 10, 30, 40]]] * 2
    assert [
        "labels2/a.xml: objects differ from those in" in str(problem) for problem in dataset.problems
    ] == [True] * problem_count


def test_stem_collision_with_size_mismatch_is_not_matched(files):
    files.write_image("monday/1.jpg"), files.write_image("tuesday/1.jpg"), files.write_image("tuesday/2.jpg")
    for stem in "12":
        files.write_xml(f"Annotations/{stem}.xml", size=(66, 48), filename=f"{stem}.jpg")
    assert load_image_paths(files.root) == {"1.xml": None, "2.xml": None}


def test_declared_filename_matches_only_if_unambiguous(files):
    for stem in "abc":
        files.write_image(f"images/{stem}.jpg")
    files.write_xml("labels/1.xml", filename="C:\\photos\\a.jpg")
    files.write_xml("labels/2.xml", filename="b.jpg"), files.write_xml("labels/3.xml", filename="b.jpg")
    files.write_xml("labels/4.xml", filename="c.jpg", size=(640, 480))
    assert load_image_paths(files.root) == {
        "1.xml": "images/a.jpg",
        "2.xml": None,
        "3.xml": None,
        "4.xml": None,
    }
    files.write_xml("labels/c.xml", filename="b.jpg")  # the files were renamed, so every <filename> is stale
    assert load_image_paths(files.root)["1.xml"] is None


def test_unassigned_images_are_train_if_only_val_exists(files):
    files.write_image("IMAGES/a.jpg"), files.write_xml("ANNOTATIONS/a.xml")
    files.write_image("Validation_Images/b.jpg"), files.write_xml("Validation_Annotations/b.xml")
    dataset = load_dataset(files.root)
    assert (get_ids(dataset), dataset.split, dataset.problems) == (["a"], "train", ())
    assert get_ids(load_dataset(files.root, prefer=TESTING_SPLITS)) == ["b"]


def test_check_reports_annotated_images_in_no_split(files):
    files.write_samples(*"abcd"), files.write_file("train.txt", "a"), files.write_file("test.txt", "b")
    (problem,) = check(files.root, jobs=1).problems
    assert "2 annotated images, such as c.jpg, are in no split" in problem


def test_unlabelled_image_is_background_only_with_option(files):
    files.write_samples("a"), files.write_image("b.jpg"), files.write_file("test.txt", "a\nb")
    assert get_ids(load_dataset(files.root, "test")) == ["a"]
    dataset = load_dataset(files.root, "test", unlabelled_as_background=True)
    assert [(len(sample.boxes), sample.shape) for sample in dataset.samples] == [(1, (48, 64)), (0, (48, 64))]
    report = check(files.root, unlabelled_as_background=True, jobs=1)
    assert (dataset.problems, report.problems, report.images) == ((), [], 2)


def test_image_with_unmatched_labels_is_not_background(files):
    (
        files.write_samples("a"),
        files.write_image("x/b.jpg"),
        files.write_image("y/b.jpg"),
        files.write_xml("labels/b.xml"),
    )
    dataset = load_dataset(files.root, unlabelled_as_background=True)
    assert [sample.id for sample in dataset.samples if sample.path] == ["a"]


def test_default_list_overrides_train_directory(files):
    for stem in "ab":
        files.write_image(f"JPEGImages/train/{stem}.jpg"), files.write_xml(f"Annotations/train/{stem}.xml")
    files.write_file("ImageSets/Main/default.txt", "train/a\ntrain/b\n")
    assert load_dataset(files.root).split is load_dataset(files.root, prefer=TESTING_SPLITS).split is None


def test_class_lists_are_not_splits(files):
    files.write_samples("a", "b")
    files.write_file("ImageSets/Main/cat.txt", "a.jpg 1\nb.jpg -1")
    files.write_file("ImageSets/Main/dog.txt", "a.jpg -1\nb.jpg 1")
    dataset = load_dataset(files.root)
    assert (get_ids(dataset), dataset.split, check(files.root, jobs=1).splits) == (["a", "b"], None, {})


@pytest.mark.parametrize(
    "lines",
    [
        "#Image CLASS-ID SPECIES BREED\nAbyssinian_100 1 1 1\nPug_7 26 2 16",
        "Abyssinian_100.jpg 1,2,3,4,0 5,6,7,8,0\nPug_7.jpg 1,2,3,4,1",
        "Abyssinian_100,cat\nPug_7,dog",
        "./images/Abyssinian_100.jpg\t./xmls/Abyssinian_100.xml\n./images/Pug_7.jpg\t./xmls/Pug_7.xml",
    ],
)
def test_split_list_ignores_extra_columns(files, lines):
    for stem in ("Abyssinian_100", "Pug_7", "Pug_8"):
        files.write_image(f"images/{stem}.jpg"), files.write_image(f"annotations/trimaps/{stem}.png")
        files.write_xml(f"annotations/xmls/{stem}.xml")
    files.write_file("annotations/trainval.txt", lines)
    dataset = load_dataset(files.root, "trainval")
    assert (get_ids(dataset), dataset.problems) == (["Abyssinian_100", "Pug_7"], ())


def test_unlabelled_test_directory_is_not_selected(files):
    files.write_samples("photos/a"), files.write_image("test/c.jpg")
    unsplit_dataset = load_dataset(files.root, unlabelled_as_background=True)
    assert (get_ids(unsplit_dataset), unsplit_dataset.split) == (["a"], None)
    files.write_samples("val/b")
    assert get_ids(load_dataset(files.root, prefer=TESTING_SPLITS)) == ["b"]
    assert [image.id for image in find_images(files.root, "test")[0]] == ["c"]


def test_empty_split_list_raises_error(files):
    files.write_samples("a"), files.write_file("train.txt", "\n")
    with pytest.raises(SeldetError, match=r"train\.txt: lists no images"):
        load_dataset(files.root)


def test_problems_of_one_kind_are_summarized(files):
    files.write_samples("a"), files.write_file("broken.xml", "<")
    for index in range(30):
        files.write_image(f"{index:02}.jpg")
    report = check(files.root, jobs=1)
    assert (len(report.problems), len(report.all_problems)) == (2, 31)
    assert "00.jpg: no annotation" in report.problems[1] and "(30 similar problems" in report.problems[1]
    (summary,) = condense([Problem(f"{index}: bad", index == 7, "bad") for index in range(9)])
    assert (
        summary.affects_ground_truth
        and str(summary) == "0: bad (9 similar problems in total, such as 1 and 2)"
    )


def test_unsupported_images_are_reported(files):
    (
        files.write_image("a.jpg"),
        files.write_file("b.CR2", "raw"),
        files.write_image("c.jpg_large", format="JPEG"),
    )
    (
        files.write_file("notes.md", "text"),
        files.write_image("mask/face.png"),
        files.write_file("masks/a.png", ""),
    )
    Image.new("L", (64, 48)).save(files.root / "masks/a.png")
    images, problems = find_images(files.root)
    assert [image.id for image in images] == ["a", "face"]
    assert [str(problem).split(":")[0].rpartition("/")[2] for problem in problems] == ["b.CR2", "c.jpg_large"]

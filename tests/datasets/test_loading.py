"""Loading datasets, selecting splits and listing images."""

import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from seldet import SeldetError
from seldet.datasets import TESTING_SPLITS, find_images, load_dataset
from seldet.datasets.paths import assign_image_ids

FILE_NAMES = ["a b.JPG", "c#1.jpeg", "d%20e.png", "f.rf.0a.jpg", "猫 кот.jpg", "photo 1.jpg", "g.jpg.jpg"]


def get_ids(dataset):
    return [sample.id for sample in dataset.samples]


@pytest.mark.parametrize(
    ("image_prefix", "annotation_prefix"),
    [
        ("", ""),
        ("VOCdevkit/VOC2007/JPEGImages/", "VOCdevkit/VOC2007/Annotations/"),
        ("images/", "annots/"),
        ("", "xml/"),
        ("Bilder/", "Rahmen/"),
        ("export/v2/train/", "export/v2/train/"),
        ("train/images/", "train/labels/"),
        ("images/train/", "annotations/train/"),
        ("train_images/", "train_annotations/"),
    ],
)
def test_common_layouts_load_without_options(files, image_prefix, annotation_prefix):
    for file_name in FILE_NAMES:
        files.write_image(image_prefix + file_name)
        files.write_xml(f"{annotation_prefix}{Path(file_name).stem}.xml", [(file_name, 1, 1, 20, 20)])
        files.write_file(f"{annotation_prefix}._{Path(file_name).stem}.xml", b"\0\5")
        files.write_file(f"__MACOSX/{image_prefix}{file_name}", b"\0\5")
    files.write_image("SegmentationClass/a b.png")
    dataset = load_dataset(files.root)
    assert {sample.path.name: sample.labels[0] for sample in dataset.samples} == {
        file_name: file_name for file_name in FILE_NAMES
    }
    assert set(get_ids(dataset)) == {Path(file_name).stem for file_name in FILE_NAMES}
    assert dataset.problems == ()


def test_colliding_stems_match_within_their_directories(files):
    for day in ("monday", "tuesday"):
        files.write_image(f"images/{day}/1.jpg")
        files.write_xml(f"annotations/{day}/1.xml", [(day, 1, 1, 20, 20)])
    files.write_samples("images/monday/2")
    label_by_id = {sample.id: sample.labels[0] for sample in load_dataset(files.root).samples}
    assert label_by_id == {"monday/1": "monday", "tuesday/1": "tuesday", "2": "cat"}


@pytest.mark.parametrize(("first", "second"), [("train", "test"), ("monday", "tuesday")])
def test_orphan_annotation_does_not_match_other_directory(files, first, second):
    files.write_samples(f"{first}/a", f"{second}/b")
    files.write_xml(f"{first}/1.xml")
    files.write_image(f"{second}/1.jpg")
    assert [sample.path for sample in load_dataset(files.root, "all").samples if "1" in sample.id] == [None]


def test_declared_filename_only_breaks_ties(files):
    files.write_image("a.jpg"), files.write_image("a.png"), files.write_xml("a.xml", filename="a.png")
    dataset = load_dataset(files.root)
    assert [sample.path.name for sample in dataset.samples] == ["a.png"]
    assert "a.jpg: no annotation file" in str(dataset.problems[0])


def test_directories_define_splits(files):
    files.write_samples("train/a", "valid/b", "test/c", "test_tubes/d")
    assert (get_ids(load_dataset(files.root)), load_dataset(files.root).split) == (["a"], "train")
    assert "test_tubes/d.jpg, are in no split" in str(load_dataset(files.root).problems[0])
    assert get_ids(load_dataset(files.root, prefer=TESTING_SPLITS)) == ["c"]
    assert get_ids(load_dataset(files.root, "val")) == get_ids(load_dataset(files.root, "valid")) == ["b"]
    assert get_ids(load_dataset(files.root, "trainval")) == ["a", "b"]
    with pytest.raises(SeldetError, match=r"no split 'tset'.*test, train, val"):
        load_dataset(files.root, "tset")


def test_trainval_is_preferred_and_excludes_test_images(files):
    files.write_samples("a", "b", "c")
    for split_name, lines in {"train": "a", "trainval": "a\nb\nc", "test": "c"}.items():
        files.write_file(f"ImageSets/Main/{split_name}.txt", lines)
    files.write_file("ImageSets/Layout/trainval.txt", "other 1")
    dataset = load_dataset(files.root)
    assert (dataset.split, get_ids(dataset)) == ("trainval", ["a", "b"])
    assert [str(problem) for problem in dataset.problems] == [
        f"{files.root / 'c.jpg'}: also in the test split; excluded"
    ]


def test_test_only_dataset_has_no_training_split(files):
    files.write_samples("test/a")
    with pytest.raises(SeldetError, match="no trainval or train split"):
        load_dataset(files.root)


def test_per_class_lists_define_splits(files):
    files.write_samples("a b", "c", "d")
    files.write_file("ImageSets/Main/hot_dog_train.txt", "a b.jpg -1\nc.jpg  1\n")
    files.write_file("ImageSets/Main/cat_train.txt", "a b.jpg 1\n")
    files.write_file("ImageSets/Main/cat_val.txt", "d.jpg 0\n")
    assert get_ids(load_dataset(files.root)) == ["a b", "c"]
    assert get_ids(load_dataset(files.root, prefer=TESTING_SPLITS)) == ["d"]
    files.write_file("ImageSets/Main/hot_dog_val.txt", "c.jpg 1\n")
    assert "1 training images are also in val" in str(load_dataset(files.root).problems[0])


def test_default_list_alone_is_not_a_split(files):
    files.write_samples("a", "b")
    files.write_file("ImageSets/Main/default.txt", "a\nb\n")
    files.write_file("ImageSets/Main/cat_default.txt", "a  1\nb -1\n")
    assert (get_ids(load_dataset(files.root)), load_dataset(files.root).split) == (["a", "b"], None)


@pytest.mark.parametrize(
    "lines",
    [
        "photo 1\nphoto 0",
        "\ufeffphoto 1.jpg\r\n\r\nphoto 0.JPG \r\nphoto 1",
        "C:\\my\\photo 1.jpg\n./x/photo 0.xml",
    ],
)
def test_custom_split_list_selects_images(files, tmp_path, lines):
    files.write_samples("photo 0", "photo 1", "photo 2")
    (tmp_path / "custom.txt").write_bytes(lines.encode())
    dataset = load_dataset(files.root, tmp_path / "custom.txt")
    assert (get_ids(dataset), dataset.split, dataset.problems) == (["photo 1", "photo 0"], "custom", ())


def test_unknown_and_ambiguous_lines_are_reported(files):
    files.write_samples("x/a", "y/a", "b")
    dataset = load_dataset(files.root, files.write_file("custom.txt", "b\na\nc\ny/a"))
    assert [sample.path for sample in dataset.samples] == [files.root / "b.jpg", files.root / "y/a.jpg"]
    ambiguous_message, unknown_message = map(str, dataset.problems)
    assert "line 2: 'a' matches 2 files" in ambiguous_message and "line 3: 'c' is not in" in unknown_message


def test_split_lists_resolve_within_their_voc_year(files):
    for year in ("VOC2007", "VOC2012"):
        files.write_samples(f"{year}/JPEGImages/a", f"{year}/JPEGImages/b")
    files.write_file("VOC2007/ImageSets/Main/trainval.txt", "a")
    files.write_file("VOC2012/ImageSets/Main/train.txt", "b")
    expected_paths = [files.root / "VOC2007/JPEGImages/a.jpg", files.root / "VOC2012/JPEGImages/b.jpg"]
    for roots in (files.root, [files.root / "VOC2007", files.root / "VOC2012", files.root / "VOC2007"]):
        assert [sample.path for sample in load_dataset(roots).samples] == expected_paths


@pytest.mark.parametrize(
    ("declared_size", "shape"), [((48, 64), (64, 48)), ((0, 0), (64, 48)), ((64, 48), (48, 64))]
)
def test_declared_size_determines_exif_orientation(files, declared_size, shape):
    exif = Image.Exif()
    exif[274] = 6
    files.write_image("a.jpg", exif=exif), files.write_xml("a.xml", size=declared_size)
    dataset = load_dataset(files.root)
    sample, (image,) = pickle.loads(pickle.dumps(dataset.samples[0])), find_images(files.root)[0]
    assert sample.shape == sample.read().shape[:2] == image.read().shape[:2] == shape
    assert (
        sample.compute_digest() == find_images(sample.path)[0][0].compute_digest()
    ) == sample.apply_orientation
    assert dataset.problems == ()


def test_empty_or_missing_dataset_raises_error(files):
    with pytest.raises(SeldetError, match="no images and no annotations"):
        load_dataset(files.root)
    with pytest.raises(SeldetError, match="no such directory"):
        load_dataset(files.root / "absent")
    with pytest.raises(SeldetError, match="no images"):
        find_images(files.root)


def test_find_images_accepts_files_and_directories(files):
    image_path, _ = files.write_image("x/a.jpg"), files.write_image("y/a.jpg")
    (files.root / "y" / "loop").symlink_to(files.root / "y")
    images, problems = find_images([image_path, files.root / "y", files.root / "absent.jpg", image_path])
    assert [image.id for image in images] == ["x/a", "y/a"]
    assert [str(problem) for problem in problems] == [
        f"{files.root / 'absent.jpg'}: no such file or directory"
    ]


file_names = st.sampled_from(["a.jpg", "a.png", "a.JPG", "b.jpg", "a.jpg.png", "é.jpg", "e\u0301.jpg"])


@given(
    st.sets(
        st.builds(
            lambda directories, image_id: Path("/", *directories, image_id),
            st.lists(st.sampled_from("xy"), max_size=3),
            file_names,
        )
    )
)
def test_image_ids_are_unique(paths):
    image_ids = assign_image_ids(sorted(paths))
    assert len(set(image_ids)) == len(paths) and not any(image_id.startswith("/") for image_id in image_ids)


def test_real_voc_datasets_load(real_data):
    bccd = load_dataset(real_data / "bccd")
    assert (len(bccd), bccd.split, bccd.classes) == (292, "trainval", ["Platelets", "RBC", "WBC"])
    raccoon = load_dataset(real_data / "raccoon", real_data / "raccoon-train.txt")
    assert (len(raccoon), raccoon.samples[0].boxes.tolist()) == (160, [[80, 87, 522, 408]])

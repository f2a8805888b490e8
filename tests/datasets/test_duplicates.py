"""Near-duplicate grouping, and its effect on the validation split."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from seldet.datasets import Sample, load_dataset
from seldet.datasets.duplicates import FINGERPRINT_DTYPE, compute_fingerprints, group_duplicates
from seldet.datasets.validation_split import choose_validation_split, encode_fingerprints, match_fingerprints
from seldet.runtime.parallel.workers import Workers
from seldet.training.data.split import split_dataset
from skimage import data

IMAGES = [
    Image.fromarray(load_image()).resize((320, 240))
    for load_image in (data.astronaut, data.coffee, data.chelsea)
]
BOX = np.array([[20.0, 30, 120, 90]])


@pytest.fixture
def save_sample(tmp_path):
    def save_sample(name, image, boxes=BOX, label="cat", **options):
        image.save(tmp_path / name, **options)
        labels, shape = np.array([label] * len(boxes)), (image.height, image.width)
        stem = name.rpartition(".")[0]
        return Sample(
            stem, tmp_path / name, np.array(boxes, float), labels, np.zeros(len(boxes), bool), shape
        )

    return save_sample


def compute_groups(samples):
    return group_duplicates(samples, compute_fingerprints(samples, Workers(1)))


def make_noise_image(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (24, 32, 3), np.uint8))


def test_transformed_copies_form_one_group(save_sample):
    samples = []
    for index, image in enumerate(IMAGES):
        samples += [
            save_sample(f"a{index}.png", image),
            save_sample(f"b{index}.jpg", image, quality=20),
            save_sample(f"c{index}.jpg", image.resize((160, 160)), BOX * [1 / 2, 2 / 3, 1 / 2, 2 / 3]),
            save_sample(f"d{index}.jpg", image.transpose(Image.FLIP_LEFT_RIGHT), [[200, 30, 300, 90]]),
            save_sample(f"e{index}.jpg", image.transpose(Image.ROTATE_90), [[30, 200, 90, 300]]),
            save_sample(f"f{index}.jpg", ImageEnhance.Brightness(image).enhance(1.6)),
            save_sample(f"g{index}.jpg", Image.merge("RGB", image.split()[::-1])),
            save_sample(f"h{index}.jpg", image, [[200, 200, 220, 220]]),  # relabelled
        ]
    for original_sample in samples[::8]:  # each copy matches directly, not only transitively
        record = encode_fingerprints(compute_fingerprints([original_sample], Workers(1)), np.array([False]))
        is_trained_on = match_fingerprints(compute_fingerprints(samples, Workers(1)), record).trained_on
        assert is_trained_on.tolist() == [sample.id[1] == original_sample.id[1] for sample in samples]
    assert compute_groups(samples).tolist() == np.repeat([0, 1, 2], 8).tolist()


def test_roboflow_names_group_dissimilar_copies(save_sample):
    file_names = ["x_jpg.rf.0a1b.jpg", "x_jpg.rf.77ff.jpg", "y_jpg.rf.0a1b.jpg"]
    assert compute_groups(
        [save_sample(file_name, make_noise_image(seed)) for seed, file_name in enumerate(file_names)]
    ).tolist() == [0, 0, 1]


def make_panning_video(save_sample, image_index, frame_count):
    crops = [
        IMAGES[image_index].crop((2 * frame_index, 0, 2 * frame_index + 220, 200))
        for frame_index in range(frame_count)
    ]
    return [
        save_sample(f"{image_index}-{frame_index}.jpg", crop, BOX - [2 * frame_index, 0, 2 * frame_index, 0])
        for frame_index, crop in enumerate(crops)
    ]


def test_videos_form_groups_and_single_video_is_divided(save_sample):
    video_frames = [frame for index in range(3) for frame in make_panning_video(save_sample, index, 10)]
    assert compute_groups(video_frames).tolist() == np.repeat([0, 1, 2], 10).tolist()
    groups = compute_groups(make_panning_video(save_sample, 0, 40))
    assert np.bincount(groups).max() == 4 and np.count_nonzero(np.diff(groups)) == groups.max() < 20


@pytest.mark.parametrize("background", [Image.new("RGB", (320, 240), "grey"), IMAGES[1]])
def test_shared_background_does_not_group_distinct_scenes(save_sample, background):
    samples = []
    for index, (x, y) in enumerate((x, y) for x in (5, 60, 115) for y in (5, 50, 95)):
        scene = background.copy()
        scene.paste(IMAGES[0].resize((50, 50)), (x, y))
        samples.append(save_sample(f"{index}.jpg", scene, [[x, y, x + 50, y + 50]]))
    assert compute_groups(samples).tolist() == list(range(9))


def test_second_selection_uses_cached_fingerprints(files, monkeypatch):
    files.write_samples(*"abcdef")
    expected_record = split_dataset(files.root, None, 0, Workers(1)).fingerprints
    monkeypatch.delattr("seldet.datasets.samples.read_image")
    assert split_dataset(files.root, None, 0, Workers(1)).fingerprints == expected_record


def test_unreadable_image_matches_nothing(save_sample):
    assert compute_groups([replace(save_sample("a.jpg", IMAGES[0]), path=None)] * 2).tolist() == [0, 1]


def test_large_record_is_compact_and_matches_duplicates():
    rng = np.random.default_rng(0)
    references = np.zeros(5011, FINGERPRINT_DTYPE)
    references["signs"] = rng.integers(0, 256, references["signs"].shape)
    record = encode_fingerprints(references, np.arange(5011) < 100)
    assert len(json.dumps(record)) < 250_000
    queries = references[:600].copy()
    queries["signs"] ^= np.packbits(rng.random((600, 256)) < np.repeat([0.1, 0.1, 0.5], 200)[:, None], axis=1)
    trained_on, held_out = match_fingerprints(queries, record)
    assert np.flatnonzero(held_out).tolist() == list(range(100))
    assert np.flatnonzero(trained_on).tolist() == list(range(100, 400))


def test_validation_split_is_stable_under_addition_and_renaming(save_sample):
    samples = [save_sample(f"{index}.png", make_noise_image(index)) for index in range(200)]
    is_validation = choose_validation_split(samples, np.arange(200))
    assert (
        is_validation.sum() == 40
        and (is_validation != choose_validation_split(samples, np.arange(200), seed=1)).any()
    )
    for sample_count in (30, 31, 100):
        renamed_samples = [replace(sample, id="x") for sample in samples[:sample_count][::-1]]
        is_subset_validation = choose_validation_split(renamed_samples, np.arange(sample_count))[::-1]
        assert is_subset_validation.sum() == round(sample_count / 5)
        assert (is_subset_validation != is_validation[:sample_count]).sum() == abs(
            is_subset_validation.sum() - is_validation[:sample_count].sum()
        )


def test_small_dataset_split_is_nonempty_and_keeps_every_class(save_sample):
    samples = [
        save_sample(f"{index}.png", make_noise_image(index), label="rare" if index == 0 else "cat")
        for index in range(6)
    ]
    for seed in range(30):
        is_validation = choose_validation_split(samples, np.array([0, 1, 1, 2, 3, 4]), seed)
        assert 1 <= is_validation.sum() <= 2 and not is_validation[0] and is_validation[1] == is_validation[2]


def test_training_split_keeps_duplicates_together(files):
    for index in range(12):
        for brightness in (0.7, 1, 1.3):
            stem = f"{brightness}-{index}"
            files.write_xml(f"{stem}.xml")
            ImageEnhance.Brightness(make_noise_image(index).resize((64, 48))).enhance(brightness).save(
                files.root / f"{stem}.jpg"
            )
    dataset_split = split_dataset(files.root, None, 0, Workers(1))
    training_sources, validation_sources = (
        [sample.id.split("-")[1] for sample in split.samples]
        for split in (dataset_split.training, dataset_split.validation)
    )
    assert validation_sources and not set(training_sources) & set(validation_sources)
    assert (
        len(set(zip(training_sources, dataset_split.groups, strict=True)))
        == len(set(training_sources))
        == dataset_split.groups.max() + 1
    )
    assert len(split_dataset(files.root, "all", 0, Workers(1)).training) == 36


def test_distinct_real_images_are_not_grouped(real_data):
    samples = load_dataset(real_data / "bccd", "all").samples
    assert compute_groups(samples).max() + 1 >= len(samples) - 1  # two images show the same field of view

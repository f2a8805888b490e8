"""Near-duplicate detection among images from a fixed camera."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from seldet.datasets import Sample
from seldet.datasets.duplicates import (
    FINGERPRINT_DTYPE,
    compute_fingerprints,
    find_near_duplicates,
    group_duplicates,
)
from seldet.datasets.validation_split import encode_fingerprints, match_fingerprints
from seldet.runtime.parallel.workers import Workers

HEIGHT, WIDTH = 240, 320


class FixedCamera:
    """Writes images of one background, with sensor noise and a disc at each centre."""

    def __init__(self, directory, texture_std):
        self.directory, self.rng, self.file_count = directory, np.random.default_rng(0), 0
        texture = cv2.resize(self.rng.normal(0, texture_std, (30, 40)), (WIDTH, HEIGHT))
        y, x = np.mgrid[:HEIGHT, :WIDTH]
        self.background = 110 + texture + 80 * np.exp(-((x - 90) ** 2 + (y - 60) ** 2) / 150**2)

    def save_sample(self, image, boxes, quality=90):
        self.file_count += 1
        path = self.directory / f"{self.file_count}.jpg"
        image.save(path, quality=quality)
        labels, difficult = np.array(["disc"] * len(boxes)), np.zeros(len(boxes), bool)
        return Sample(path.stem, path, boxes, labels, difficult, (image.height, image.width))

    def capture_frame(self, centres, radius=4):
        centres, pixels = np.array(centres, int).reshape(-1, 2), self.background.copy()
        for centre in centres.tolist():
            cv2.circle(pixels, centre, radius, 30, -1)
        pixels = (pixels + self.rng.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8)
        return self.save_sample(
            Image.fromarray(pixels), np.hstack([centres - radius, centres + radius + 1.0])
        )

    def capture_distinct_frames(self, image_count, object_count, radius=4):
        if object_count == 1:  # random positions would coincide
            positions = self.rng.permutation(np.mgrid[10:310:12, 10:230:12].reshape(2, -1).T)[:image_count]
        else:
            positions = self.rng.integers(10, (WIDTH - 10, HEIGHT - 10), (image_count, object_count, 2))
        return [self.capture_frame(centres, radius) for centres in positions]

    def make_copies(self, sample):
        with Image.open(sample.path) as image:
            x0, y0, x1, y1 = sample.boxes.T
            return [
                replace(sample, boxes=np.empty((0, 4))),
                self.save_sample(image, np.empty((0, 4)), quality=75),
                self.save_sample(image, np.array([[5.0, 5, 60, 60]]), quality=75),
                self.save_sample(image, sample.boxes, quality=30),
                self.save_sample(image.resize((WIDTH // 2, HEIGHT // 2)), sample.boxes / 2),
                self.save_sample(
                    image.transpose(Image.FLIP_LEFT_RIGHT), np.c_[WIDTH - x1, y0, WIDTH - x0, y1]
                ),
                self.save_sample(image.transpose(Image.ROTATE_90), np.c_[y0, WIDTH - x1, y1, WIDTH - x0]),
                self.save_sample(ImageEnhance.Brightness(image).enhance(0.7), sample.boxes),
            ]


@pytest.fixture(params=[0, 20], ids=["uneven-light", "textured"])
def camera(request, tmp_path):
    return FixedCamera(tmp_path, request.param)


def fingerprint_samples(samples):
    return compute_fingerprints(samples, Workers(1))


def compute_groups(samples):
    return group_duplicates(samples, fingerprint_samples(samples)).tolist()


def make_record(samples):
    return encode_fingerprints(fingerprint_samples(samples), np.zeros(len(samples), bool))


@pytest.mark.parametrize("object_count", [1, 3, 300])
def test_images_with_different_objects_are_distinct(camera, object_count):
    samples = [*camera.capture_distinct_frames(40, object_count), camera.capture_frame([])]
    assert compute_groups(samples) == list(range(41))
    is_trained_on = match_fingerprints(fingerprint_samples(samples), make_record(samples[::2])).trained_on
    assert np.flatnonzero(is_trained_on).tolist() == list(range(0, 41, 2))


@pytest.mark.parametrize("object_count", [1, 3, 300])
def test_copies_match_their_original(camera, object_count):
    samples = camera.capture_distinct_frames(150 if object_count == 1 else 20, object_count)
    copies = [copy for sample in samples[:5] for copy in camera.make_copies(sample)]
    pairs = find_near_duplicates(fingerprint_samples(copies), fingerprint_samples(samples))
    matches = set(zip(pairs.query_indices.tolist(), pairs.reference_indices.tolist(), strict=True))
    expected_matches = {(index, index // 8) for index in range(40)}
    assert matches >= expected_matches
    # Recolouring hides the orientation of a smooth background, so that copy can also match a flipped layout.
    assert [pair for pair in matches - expected_matches if pair[0] % 8 != 7] == []


def test_object_shift_is_relative_to_object_size(camera):
    assert compute_groups([camera.capture_frame([x, 100]) for x in (100, 101, 102, 114, 126)]) == [
        0,
        0,
        0,
        1,
        2,
    ]


def test_video_frames_match_when_several_objects_shift_by_their_size(tmp_path):
    camera = FixedCamera(tmp_path, 20)
    centres = np.array([[40, 40], [280, 50], [150, 200], [60, 190]])
    assert compute_groups([camera.capture_frame(centres + shift) for shift in (0, 8, 36)]) == [0, 0, 1]


@pytest.mark.parametrize(("radius", "expected_groups"), [(4, [0, 1]), (30, [0, 0])])
def test_cell_tolerance_depends_on_object_size(camera, radius, expected_groups):
    samples = [camera.capture_frame([100, 100], radius)] * 2
    fingerprints = fingerprint_samples([samples[0], replace(samples[0], boxes=np.empty((0, 4)))])
    fingerprints["cells"][1, 6, 5] = (fingerprints["cells"][1, 6, 5] + 3) % 64
    assert group_duplicates(samples, fingerprints).tolist() == expected_groups


def test_empty_frames_match_only_each_other(camera):
    assert compute_groups([camera.capture_frame(centres) for centres in ([], [], [160, 120])]) == [0, 0, 1]


@pytest.mark.parametrize("object_count", [3, 300])
def test_record_without_details_matches_only_training_images(camera, object_count):
    samples = camera.capture_distinct_frames(40, object_count)
    record = make_record(samples[:20])
    del record["details"]
    assert (
        match_fingerprints(fingerprint_samples(samples), record).trained_on.tolist()
        == [True] * 20 + [False] * 20
    )


def test_record_without_details_matches_copies_of_unique_scene(tmp_path):
    camera = FixedCamera(tmp_path, 20)
    samples = camera.capture_distinct_frames(1, 3)
    record = make_record(samples)
    del record["details"]
    assert match_fingerprints(fingerprint_samples(camera.make_copies(samples[0])), record).trained_on.all()


def test_record_size_is_bounded_for_incompressible_details():
    rng, fingerprints = np.random.default_rng(0), np.zeros(1000, FINGERPRINT_DTYPE)
    fingerprints["cells"] = rng.integers(0, 64, fingerprints["cells"].shape)
    fingerprints["boxes"] = rng.integers(-127, 128, fingerprints["boxes"].shape)
    assert len(json.dumps(encode_fingerprints(fingerprints, np.zeros(1000, bool)))) < 1000 * 400

"""A small synthetic VOC-format dataset, composited from scikit-image's sample photographs.

Cutouts of a cat's face, a cup and an astronaut's head are pasted, with random scale, rotation and brightness,
on random crops of other photographs. All are CC0 or public domain; `skimage.data` has the credits.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from skimage import data

from ..datasets.formats.voc import encode_annotation
from ..imaging.boxes import compute_iou_matrix

_IMAGE_WIDTH, _IMAGE_HEIGHT = 256, 192
_CANDIDATE_POSITION_COUNT = 30
_OBJECT_SOURCES = {  # class name: (image loader, crop box)
    "astronaut": (data.astronaut, (140, 10, 310, 210)),
    "cat": (data.chelsea, (60, 0, 400, 300)),
    "cup": (data.coffee, (70, 10, 490, 390)),
}
_BACKGROUND_LOADERS = (data.brick, data.grass, data.gravel, data.rocket, data.hubble_deep_field)


def make_demo_dataset(root: Path, train: int = 24, test: int = 12, seed: int = 0) -> None:
    """Write images, annotations and split lists in the VOC devkit's layout.

    Parameters
    ----------
    root : Path
        The dataset directory, which is created if necessary.
    train, test : int
        The number of images in each split.
    seed : int
        The random seed.
    """
    rng = np.random.default_rng(seed)
    cutouts = {
        class_name: _add_elliptical_mask(Image.fromarray(load_image()).crop(crop_box))
        for class_name, (load_image, crop_box) in _OBJECT_SOURCES.items()
    }
    backgrounds = [Image.fromarray(load_image()).convert("RGB") for load_image in _BACKGROUND_LOADERS]
    for subdirectory in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / subdirectory).mkdir(parents=True, exist_ok=True)
    for split, image_count in (("train", train), ("test", test)):
        image_ids = [f"{split}-{image_index:02}" for image_index in range(image_count)]
        (root / f"ImageSets/Main/{split}.txt").write_text("".join(f"{image_id}\n" for image_id in image_ids))
        for image_index, image_id in enumerate(image_ids):
            image = _sample_background(backgrounds[rng.integers(len(backgrounds))], rng)
            # Omit one class per image, round-robin, so that every class has negative images.
            class_names = list(cutouts)
            del class_names[image_index % len(cutouts)]
            labels = rng.permutation(class_names)
            boxes: list[list[int]] = []
            for label in labels:
                boxes.append(_paste_cutout(image, cutouts[label], boxes, rng))
            image_path = root / "JPEGImages" / f"{image_id}.jpg"
            image.save(image_path, quality=90)
            xml = encode_annotation(image_path, (_IMAGE_HEIGHT, _IMAGE_WIDTH), np.array(boxes), labels)
            (root / "Annotations" / f"{image_id}.xml").write_bytes(xml)


def _add_elliptical_mask(image: Image.Image) -> Image.Image:
    """Set the alpha channel of `image` to a feathered ellipse, in place, and return `image`."""
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).ellipse((4, 4, image.width - 4, image.height - 4), fill=255)
    image.putalpha(mask.filter(ImageFilter.GaussianBlur(2)))
    return image


def _sample_background(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return a random resized crop of `image`, with a random gain per channel."""
    scale = rng.uniform(1, 1.9)
    crop_width, crop_height = scale * _IMAGE_WIDTH, scale * _IMAGE_HEIGHT
    x0 = rng.uniform(0, image.width - crop_width)
    y0 = rng.uniform(0, image.height - crop_height)
    crop = image.resize((_IMAGE_WIDTH, _IMAGE_HEIGHT), box=(x0, y0, x0 + crop_width, y0 + crop_height))
    return Image.fromarray((np.asarray(crop) * rng.uniform(0.6, 1, 3)).astype(np.uint8))


def _paste_cutout(
    image: Image.Image, cutout: Image.Image, existing_boxes: list[list[int]], rng: np.random.Generator
) -> list[int]:
    """Paste an augmented `cutout` where its total IoU with `existing_boxes` is lowest, and return its box."""
    augmented_cutout = ImageEnhance.Brightness(cutout).enhance(rng.uniform(0.75, 1.25))
    augmented_cutout = augmented_cutout.rotate(rng.uniform(-20, 20), Image.Resampling.BICUBIC, expand=True)
    augmented_cutout = augmented_cutout.crop(augmented_cutout.getbbox())
    max_side = int(rng.integers(60, 115))
    augmented_cutout = ImageOps.contain(augmented_cutout, (max_side, max_side))
    max_offset = [_IMAGE_WIDTH - augmented_cutout.width, _IMAGE_HEIGHT - augmented_cutout.height]
    offsets = rng.integers(0, max_offset, (_CANDIDATE_POSITION_COUNT, 2))
    candidate_boxes = np.hstack([offsets, offsets + augmented_cutout.size])
    total_ious = compute_iou_matrix(candidate_boxes, existing_boxes).sum(axis=1)
    box: list[int] = candidate_boxes[total_ious.argmin()].tolist()
    image.paste(augmented_cutout, (box[0], box[1]), augmented_cutout)
    return box

import numpy as np
import pytest
import tifffile
from PIL import Image
from seldet import SeldetError
from seldet.datasets import find_images
from seldet.datasets.pages import decode_animations
from seldet.imaging import as_image, read_image, read_pages

GREY_LEVELS = [20, 120, 220]
PAGES = [np.full((24, 32, 3), level, np.uint8) for level in GREY_LEVELS]


def save_pages(path, **options):
    first_page, *other_pages = map(Image.fromarray, PAGES)
    first_page.save(path, save_all=True, append_images=other_pages, **options)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {}),
        ("a.tif", {"compression": "tiff_lzw"}),
        ("a.tif", {"compression": "jpeg"}),
        ("a.gif", {}),
        ("a.png", {}),
        ("a.webp", {"lossless": True}),
        ("a.avif", {}),
    ],
)
def test_all_pages_are_decoded(tmp_path, name, options):
    path = save_pages(tmp_path / name, **options)
    images = find_images(path)[0]
    assert [image.id for image in images] == ["a.page-0000", "a.page-0001", "a.page-0002"]
    assert len({image.compute_digest() for image in images}) == 3
    for pages in (
        read_pages(path),
        read_pages(path.read_bytes()),
        [image.read() for image in images],
        [image.read() for image in decode_animations(images)],
    ):
        assert [page.mean() for page in pages] == pytest.approx(GREY_LEVELS, abs=2)
    for source in path, path.read_bytes():
        with pytest.raises(SeldetError, match="has 3 pages"):
            as_image(source)
    with Image.open(path) as pil_image:
        assert as_image(pil_image).mean() == pytest.approx(GREY_LEVELS[0], abs=2)


@pytest.mark.parametrize("options", [{}, {"bigtiff": True}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_16_bit_pages_match_array_conversion(tmp_path, options):
    page_stack = np.random.default_rng(0).integers(0, 4000, (5, 24, 32), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", page_stack, **options)
    assert np.array_equal(list(read_pages(tmp_path / "a.tif")), list(map(as_image, page_stack)))


def test_reduced_resolution_images_are_not_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(PAGES[0][::4, ::4], subfiletype=1)
        writer.write(PAGES[1])
        writer.write(PAGES[2][::2, ::2], subfiletype=1)
    assert np.array_equal(read_image(tmp_path / "a.tif"), PAGES[1])
    assert [image.id for image in find_images(tmp_path)[0]] == ["a"]


def test_mpo_decodes_as_single_image(tmp_path):
    assert read_image(save_pages(tmp_path / "a.jpg", format="MPO")).mean() == pytest.approx(20, abs=2)


def test_truncated_stack_raises(tmp_path):
    path = save_pages(tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[: find_images(path)[0][2].page.offset])
    with pytest.raises(SeldetError, match=r"page 2: .*truncated"):
        find_images(path)[0][2].read()
    tifffile.imwrite(path, np.zeros((5, 24, 32), np.uint8), imagej=True, truncate=True)
    with pytest.raises(SeldetError, match="declares 5 pages"):
        read_image(path)

import numpy as np
import pytest
from seldet.imaging.drawing import draw_attribution, draw_boxes, draw_explanation, get_palette_colour


def make_black_image(height, width):
    return np.zeros((height, width, 3), np.uint8)


def test_outline_matches_box_and_input_is_not_modified():
    image = make_black_image(300, 400)
    rows, columns = np.nonzero(draw_boxes(image, [[50, 60, 200, 160]]).any(axis=2))
    assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == (50, 60, 200, 160)
    assert not image.any()


@pytest.mark.parametrize("side", [16, 400, 3000])
def test_caption_height_scales_with_image(side):
    drawing = draw_boxes(make_black_image(side, side), [[side / 2, side / 2, side, side]], ["cat"], [0.9])
    caption_height = drawing[: len(drawing) // 2].any(axis=(1, 2)).sum()
    assert caption_height >= max(16, len(drawing) / 30)


def test_caption_at_image_corner_is_not_clipped():
    def measure_caption_area(box):
        drawing = draw_boxes(make_black_image(400, 400), [box], ["a long name"], colours=[(9, 9, 9)])
        return drawing.any(axis=2).sum()

    assert measure_caption_area([398, 0, 400, 2]) >= 0.98 * measure_caption_area([100, 100, 102, 102])


@pytest.mark.parametrize(
    "labels", ["кот пёс", "γάτα ψάρι", "قطة كلب", "猫 犬", "कम घर", "\U0010fffd \U0010fffc"]
)
def test_equal_length_labels_render_differently_in_any_script(labels):
    drawing1, drawing2 = (
        draw_boxes(make_black_image(400, 400), [[9, 99, 200, 200]], [label]) for label in labels.split()
    )
    assert (drawing1 != drawing2).any()


def test_adjacent_captions_do_not_occlude_each_other():
    boxes, colours = [[100, 100, 200, 200], [110, 101, 210, 201]], [(255, 0, 0), (0, 255, 0)]
    drawing = draw_boxes(make_black_image(400, 400), boxes, ["cat", "cat"], colours=colours, line_width=1)
    red_count, green_count = np.count_nonzero(drawing, axis=(0, 1))[:2]
    assert green_count > 0.8 * red_count


def test_class_index_determines_colour():
    drawing = draw_boxes(make_black_image(400, 400), [[10, 100, 200, 200]], ["dog"], classes=["cat", "dog"])
    assert tuple(drawing[150, 10]) == get_palette_colour(1) != get_palette_colour(0)


def test_positive_attribution_is_red_and_negative_is_blue():
    attribution = np.zeros((60, 90), np.float32)
    attribution[:, :30], attribution[:, 30:60] = 1e-4, -1e-4
    heatmap = draw_attribution(make_black_image(60, 90), attribution)
    positive_rgb, negative_rgb, neutral_rgb = heatmap[30, [10, 45, 80]].astype(int)
    assert positive_rgb[0] > positive_rgb[2] + 100 and negative_rgb[2] > negative_rgb[0] + 100
    assert len(set(neutral_rgb)) == 1


def test_saturated_heatmap_preserves_luminance_contrast():
    striped_image = np.tile(np.array([60, 180], np.uint8), (60, 45))
    luminance = draw_attribution(striped_image, np.ones((60, 90), np.float32)) @ [0.299, 0.587, 0.114]
    assert luminance[30, 41] - luminance[30, 40] > 0.6 * 120


def test_explanation_crops_large_image_and_has_legend():
    attribution, box = np.zeros((2000, 5000), np.float32), np.array([4000.0, 100, 4200, 300])
    attribution[100:300, 4000:4200] = 1
    drawing = draw_explanation(make_black_image(2000, 5000), attribution, box, "cat", 0.9).astype(int)
    red_minus_blue = drawing[..., 0] - drawing[..., 2]
    assert drawing.shape == (1600, 1600, 3)
    assert red_minus_blue[200, 800] > 100 and red_minus_blue[600, 800] == 0
    assert red_minus_blue[-100, 1] > 100 and red_minus_blue[-2, 1] < -100

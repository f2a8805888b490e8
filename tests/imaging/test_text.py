from pathlib import Path

import matplotlib
import numpy as np
import pytest
from seldet.imaging import text

# Bundled with matplotlib. It has this script capital A, which DejaVu Sans lacks.
FALLBACK_FONT_PATH = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "STIXGeneral.ttf"))
FALLBACK_CHARACTER = "\U0001d49c"


@pytest.fixture(autouse=True)
def system_fonts(monkeypatch):
    """The mutable list of installed font paths, initially empty."""
    font_paths = []
    monkeypatch.setattr(text, "_list_system_fonts", lambda: font_paths)
    text._find_font.cache_clear()
    yield font_paths
    text._find_font.cache_clear()


def render_mask(label):
    return np.array(text.render_caption(label, 40, (255, 255, 255)))[..., 0] < 128


@pytest.mark.parametrize("label", ["café", "γάτα", "кот", "կատու", "კატა", "חתול", "قطة"])
def test_documented_scripts_need_no_system_font(label, caplog):
    assert render_mask(label).any() and not caplog.messages


def test_missing_glyph_renders_code_point_and_warns_once(caplog):
    assert np.array_equal(render_mask("a猫猫"), render_mask("a[732B][732B]"))
    assert len(caplog.messages) == 1 and "猫" in caplog.text


@pytest.mark.filterwarnings("error")  # matplotlib warns if it uses a placeholder glyph
def test_system_font_supplies_missing_glyph(system_fonts, files, caplog):
    system_fonts += [str(files.write_file("corrupt.ttf", "?")), FALLBACK_FONT_PATH]
    mixed_width = render_mask(f"cat{FALLBACK_CHARACTER}").shape[1]
    assert render_mask("cat").shape[1] + 20 < mixed_width < render_mask("cat[1D49C]").shape[1] - 60
    assert not caplog.messages


def test_hebrew_is_laid_out_right_to_left():
    def find_ascender_column(label):
        return np.argwhere(render_mask(label))[0, 1]

    lamed, mem = "\N{HEBREW LETTER LAMED}", "\N{HEBREW LETTER MEM}"  # only lamed has an ascender
    assert find_ascender_column(lamed + mem) > find_ascender_column(mem + lamed) + 15


def test_arabic_letters_are_joined():
    glyph_columns = np.flatnonzero(render_mask("كلب").any(axis=0))
    assert (np.diff(glyph_columns) == 1).all()


@pytest.mark.parametrize("label", ["x", "xl", "xg", "xÉg"])
def test_baseline_is_independent_of_ascenders_and_descenders(label):
    first_glyph_rows = np.flatnonzero(render_mask(label)[:, :20].any(axis=1))
    assert first_glyph_rows.max() + 1 == pytest.approx(1.05 * 40, abs=1)


@pytest.mark.parametrize("label", ["", " \n"])
def test_blank_text_renders_only_background(label):
    assert not render_mask(label).any()

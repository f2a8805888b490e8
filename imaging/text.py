"""Caption rendering. Matplotlib does the font fallback, shaping and bidirectional layout."""

import logging
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager, ft2font
from PIL import Image

type Colour = tuple[int, int, int]

_DEFAULT_FONT_PATH = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


def render_caption(text: str, font_size: int, background: Colour) -> Image.Image:
    """Render one line of black text on a solid background.

    Parameters
    ----------
    text : str
        A character that no font covers is rendered as its code point, such as `[732B]`. Placeholder glyphs
        would make different labels look identical.
    font_size : int
        The em size in pixels.
    background : RGB tuple

    Returns
    -------
    PIL.Image.Image
        An RGB image, 1.4 × `font_size` pixels high.
    """
    text = "".join(
        character if _find_font(character) else f"[{ord(character):04X}]"
        for character in " ".join(text.split())
    )
    font_paths = dict.fromkeys([_DEFAULT_FONT_PATH, *filter(None, map(_find_font, text))])
    font = font_manager.get_font(list(font_paths))
    font.set_size(font_size, 72)  # at 72 dpi, a point is a pixel
    font.set_text(text)
    font.draw_glyphs_to_bitmap()
    glyph_mask = Image.fromarray(font.get_image())
    padding, baseline = round(font_size / 4), font_size * 1.05
    caption = Image.new("RGB", (glyph_mask.width + 2 * padding, round(font_size * 1.4)), background)
    ascent = (font.get_width_height()[1] - font.get_descent()) / 64  # from 26.6 fixed point
    # The mask has a 1-pixel border.
    caption.paste("black", (padding, round(baseline - ascent) - 1), glyph_mask)
    return caption


@cache
def _find_font(character: str) -> str | None:
    """Return the path of the first font that covers `character`, or warn and return None."""
    if ord(character) in _read_code_points(_DEFAULT_FONT_PATH):
        return _DEFAULT_FONT_PATH
    font_path = next(
        (path for path in _list_system_fonts() if ord(character) in _read_code_points(path)), None
    )
    if font_path is None:
        message = "no installed font has a glyph for %r, so its code point is drawn; install the Noto fonts"
        logging.getLogger("seldet").warning(message, character)
    return font_path


@cache
def _list_system_fonts() -> list[str]:
    """List font files, with each family's regular style first: its name is the shortest or has "-Regular".

    `fontManager.ttflist` is cached on disk, and would omit fonts that were installed since.
    """
    return sorted(font_manager.findSystemFonts(), key=lambda path: (len(path.replace("-Regular", "")), path))


@cache
def _read_code_points(font_path: str) -> frozenset[int]:
    """Return the code points that a font covers: none for a bitmap, placeholder or unreadable font."""
    try:
        font = ft2font.FT2Font(font_path)
    except OSError, RuntimeError:
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable and "lastresort" not in font_path.lower() else ())

"""Fonts for labels in any script. Matplotlib's own has no Chinese or Thai, and draws boxes for them."""

import functools

import noto_cjk_sans_otc
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.text import Text


def choose_fonts(figure: Figure) -> None:
    """Let each text of `figure` fall back on fonts that have its characters."""
    for text in figure.findobj(Text):
        fallbacks = (_family_with(each) for each in text.get_text() if not each.isascii())
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *filter(None, fallbacks)])))


@functools.cache
def _family_with(character: str) -> str | None:
    return next((name for name, file in _fonts() if get_font(file).get_char_index(ord(character))), None)


@functools.cache
def _fonts() -> list[tuple[str, str]]:
    """The family and file of each font, the one that we install first. "Last Resort" is the font of boxes."""
    ours = str(noto_cjk_sans_otc.FONT_PATH)
    fontManager.addfont(ours)
    regular = [each for each in fontManager.ttflist if each.style == "normal" and each.weight == 400]
    fonts = [(each.name, each.fname) for each in regular if not each.name.startswith("Last Resort")]
    return sorted(fonts, key=lambda font: font[1] != ours)

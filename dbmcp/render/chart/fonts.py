"""Selects installed fonts for the labels of a chart, which may be in any script."""

import dataclasses
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from dbmcp.model.chart import Chart
from dbmcp.render.text import collapse_whitespace, truncate_to_length

DEFAULT_FAMILY = "DejaVu Sans"  # comes with matplotlib
MAX_KEY_LENGTH = 300  # characters
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def make_labels_drawable(chart: Chart) -> tuple[Chart, list[str], list[str]]:
    """Return `chart` with only drawable labels, the font families that it needs, and notes.

    Text that no installed font covers becomes `#1`, `#2` and so on, and a note gives the key.
    """
    characters = {"…"}

    def clean_label(label: str) -> str:
        label = collapse_whitespace(_CONTROL_CHARACTER.sub(" ", label))
        characters.update(label)
        return label

    chart = _map_strings(chart, clean_label)
    families, missing_characters = _select_fonts(frozenset(filter(lambda character: character > "~", characters)))
    if not missing_characters:
        return chart, families, []
    undrawable_text = re.compile(f"[{''.join(missing_characters)}]+")
    placeholders: dict[str, str] = {}

    def get_placeholder(match: re.Match[str]) -> str:
        return placeholders.setdefault(match[0], f"#{len(placeholders) + 1}")

    chart = _map_strings(chart, lambda label: undrawable_text.sub(get_placeholder, label))
    key = truncate_to_length(", ".join(f"{number} {text}" for text, number in placeholders.items()), MAX_KEY_LENGTH)
    return chart, families, [f"no installed font can draw some labels, so the chart numbers them: {key}"]


def _map_strings(value: Any, convert: Callable[[str], str]) -> Any:
    """Return a copy of nested dataclasses, tuples and lists with `convert` applied to each string."""
    if isinstance(value, str):
        return convert(value)
    if isinstance(value, list | tuple):
        items = [_map_strings(item, convert) for item in value]
        return getattr(value, "_make", type(value))(items)  # A named tuple has `_make`.
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: _map_strings(getattr(value, field.name), convert) for field in dataclasses.fields(value)}
        return dataclasses.replace(value, **fields)
    return value


@lru_cache(maxsize=32)
def _select_fonts(characters: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """Return installed font families that together cover `characters`, and the characters that no font covers."""
    families = [DEFAULT_FAMILY]
    missing = characters
    upright_fonts = [font for font in font_manager.fontManager.ttflist if font.style == "normal"]
    for font in sorted(upright_fonts, key=lambda font: (font.name != DEFAULT_FAMILY, font.weight != 400, font.name)):
        # The Last Resort font has a placeholder glyph for every character.
        if missing and not font.name.startswith(("Last Resort", "LastResort", ".")):
            face = FT2Font(font.fname)
            if covered := {character for character in missing if face.get_char_index(ord(character))}:
                families.append(font.name)
                missing -= covered
    return list(dict.fromkeys(families)), missing

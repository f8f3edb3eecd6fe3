"""Finds the cells of an xlsx file whose number format adds leading zeros, such as 00000 for a ZIP code.

calamine does not expose number formats, so they are read from the XML.
"""

import re
import zipfile
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from xml.parsers import expat

type CellFormats = dict[tuple[int, int], str]  # by the indexes of the row and the column, from 0

_STYLES_PATH = "xl/styles.xml"
_PADDED_FORMAT = re.compile(r"0+([- ]?0+)+")
_FORMAT_MARKUP = re.compile(r'[\\"]|;.*')  # the quoting of literals, and the sections for negative numbers and text
_CELL_REFERENCE = re.compile(r"([A-Z]{1,3})(\d+)")


def read_padded_formats(path: Path, sheet_name: str) -> CellFormats:
    """Return the format of each such cell in a sheet. The sheet is parsed only if the workbook has such a format."""
    cell_formats: CellFormats = {}

    def add_cell(_tag: str, attributes: dict[str, str]) -> None:
        number_format = formats_by_style.get(attributes.get("s", ""))
        if number_format and (reference := _CELL_REFERENCE.fullmatch(attributes.get("r", ""))):
            cell_formats[int(reference[2]) - 1, _parse_column_letters(reference[1])] = number_format

    with zipfile.ZipFile(path) as archive:
        formats_by_style = _read_formats_by_style(archive) if _STYLES_PATH in archive.namelist() else {}
        if formats_by_style:
            parser = expat.ParserCreate()
            parser.StartElementHandler = add_cell
            with archive.open(_find_sheet_path(archive, sheet_name)) as stream:
                parser.ParseFile(stream)
    return cell_formats


def apply_padded_format(number: int, number_format: str) -> str:
    """Return `number` as a spreadsheet displays it: 10371234 with the format 00000-0000 is 01037-1234."""
    digits = str(number).zfill(number_format.count("0"))
    overflow_length = len(digits) - number_format.count("0")
    return digits[:overflow_length] + number_format.replace("0", "{}").format(*digits[overflow_length:])


def _read_formats_by_style(archive: zipfile.ZipFile) -> dict[str, str]:
    styles = ElementTree.fromstring(archive.read(_STYLES_PATH))
    formats_by_id = {
        element.get("numFmtId"): _FORMAT_MARKUP.sub("", element.get("formatCode", ""))
        for element in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    formats = (formats_by_id.get(element.get("numFmtId"), "") for element in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(index): text for index, text in enumerate(formats) if _PADDED_FORMAT.fullmatch(text)}


def _find_sheet_path(archive: zipfile.ZipFile, sheet_name: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    attributes = {sheet.get("name"): sheet.attrib for sheet in sheets}[sheet_name]
    (relationship_id,) = (value for name, value in attributes.items() if name.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {element.get("Id"): element.attrib["Target"] for element in relationships}[relationship_id]
    return str(PurePosixPath("/xl", target)).lstrip("/")


def _parse_column_letters(letters: str) -> int:
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1

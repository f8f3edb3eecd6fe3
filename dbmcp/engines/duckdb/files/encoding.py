"""Converts a text file to UTF-8 with LF line ends, which is what DuckDB's readers require."""

import re
from contextlib import suppress
from pathlib import Path

lazy import chardet

from dbmcp.engines.duckdb.files.limits import UnreadableFileError
from dbmcp.engines.duckdb.files.loader import Loader

_CHUNK_BYTES = 2**18
_SAMPLE_BYTES = 2**16
_FIELD_SEPARATOR = re.compile(rb'[,;\t\r\n"]')  # no candidate encoding has these bytes inside a character
_DEFAULT_ENCODING = "cp1252"  # the most common code page
# Below either, the default is more often right than the detected encoding.
_MIN_CONFIDENCE = 0.01
_MIN_CONFIDENCE_RATIO = 2  # to the confidence of the default
_FIRST_CJK_CHARACTER = "\u2e80"
# Unicode and the code pages of Windows. With DOS and Mac code pages as candidates, short files are often misread.
_ENCODINGS = (
    "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1252 cp1254 cp1257 cp932 cp949 gb18030 big5 euc-jp"
).split()
_NON_LATIN_ENCODINGS = "cp1251 cp1253 cp1255 cp1256 cp874 koi8-r".split()


def convert_to_utf8(loader: Loader, path: Path) -> tuple[Path, tuple[str, ...]]:
    """Return the path of the converted file, and a note if the encoding of `path` is not a Unicode encoding."""
    with path.open("rb") as file:
        may_be_utf8 = b"\0" not in file.read(4)  # ASCII text in UTF-16 is also valid UTF-8
    if may_be_utf8 and _is_converted(path):
        return path, ()
    # Valid UTF-8 is proof, while a detector's result is only an estimate.
    if may_be_utf8 and (output_path := _transcode_file(loader, path, "utf-8-sig")):
        return output_path, ()
    encoding = _detect_encoding(_read_sample(path))
    output_path = _transcode_file(loader, path, encoding)
    if output_path is None:
        raise UnreadableFileError(f"only a part of it is valid {encoding} text. Save it as UTF-8.")
    if encoding.startswith("utf"):
        return output_path, ()
    return output_path, (f"encoding detected as {encoding}; if text is garbled, save the file as UTF-8",)


def _is_converted(path: Path) -> bool:
    """Return whether `path` needs no conversion. Reading it takes much less time than writing it again."""
    with path.open(encoding="utf-8", newline="") as file, suppress(UnicodeError):
        return not any("\r" in text or "\ufeff" in text for text in iter(lambda: file.read(_CHUNK_BYTES), ""))
    return False


def _transcode_file(loader: Loader, path: Path, encoding: str) -> Path | None:
    """Replace the private file `path` by a converted one. Return None if it is not valid in `encoding`."""
    output_path = loader.create_path()
    try:
        with path.open(encoding=encoding) as source, output_path.open("w", encoding="utf-8", newline="") as output:
            while text := source.read(_CHUNK_BYTES):
                loader.check_interrupted()
                output.write(text)
    except UnicodeError:
        return None
    path.unlink()
    return output_path


def _detect_encoding(sample: bytes) -> str:
    text = re.sub(r"[\0-\x7f]", "", sample.decode(errors="replace"))
    if b"\0" not in sample and len(text) > 4 * max(1, text.count("\ufffd")):
        return "utf-8"  # with a few invalid bytes: any other encoding would garble all the rest
    gbk_text = sample.decode("gb18030", errors="replace")
    if re.search("[à-ü]", gbk_text) and max(gbk_text) < _FIRST_CJK_CHARACTER:
        return "gb18030"  # with accented Latin letters only; chardet recognizes it only by Chinese text
    # In another alphabet than Latin, every letter of a word is outside ASCII.
    has_non_ascii_word = re.search(rb"[\x80-\xff]{2}", sample) is not None
    encodings = _ENCODINGS + _NON_LATIN_ENCODINGS if has_non_ascii_word else _ENCODINGS
    results = chardet.detect_all(sample, ignore_threshold=True, include_encodings=encodings, compat_names=False)
    best_encoding = results[0]["encoding"]
    if best_encoding is None:
        raise UnreadableFileError("it is not a text file. Check that its suffix matches its format.")
    confidences = {result["encoding"]: result["confidence"] for result in results}
    min_confidence = max(_MIN_CONFIDENCE, _MIN_CONFIDENCE_RATIO * confidences.get(_DEFAULT_ENCODING, 0))
    return best_encoding if confidences[best_encoding] >= min_confidence else _DEFAULT_ENCODING


def _read_sample(path: Path) -> bytes:
    """Return the distinct fields that are not ASCII. They may be far from the start, and the rest is only noise."""
    with path.open("rb") as file:
        chunk = file.read(_CHUNK_BYTES)
        if b"\0" in chunk or chunk.startswith((b"\xff\xfe", b"\xfe\xff")):
            return chunk  # in UTF-16, a field does not end at a byte
        fields: dict[bytes, None] = {}
        last_field = b""  # may end within a character
        while chunk and len(last_field) + sum(map(len, fields)) < _SAMPLE_BYTES:
            if last_field or not chunk.isascii():
                *complete_fields, last_field = _FIELD_SEPARATOR.split(last_field + chunk)
                fields |= dict.fromkeys(field for field in complete_fields if not field.isascii())
                last_field = b"" if last_field.isascii() else last_field
            chunk = file.read(_CHUNK_BYTES)
        return b" ".join([*fields, last_field])

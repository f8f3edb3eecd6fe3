"""Converts well-known binary, with PostGIS's extensions for SRID, Z and M, to well-known text."""

import struct
from io import BytesIO

_TYPE_NAMES = {
    1: "POINT",
    2: "LINESTRING",
    3: "POLYGON",
    4: "MULTIPOINT",
    5: "MULTILINESTRING",
    6: "MULTIPOLYGON",
    7: "GEOMETRYCOLLECTION",
    8: "CIRCULARSTRING",
    9: "COMPOUNDCURVE",
    10: "CURVEPOLYGON",
    11: "MULTICURVE",
    12: "MULTISURFACE",
    15: "POLYHEDRALSURFACE",
    16: "TIN",
    17: "TRIANGLE",
}
# Only a GEOMETRYCOLLECTION writes the type name of these members.
_IMPLICIT_MEMBER_TYPES = ("POINT", "LINESTRING", "POLYGON", "TRIANGLE")
_HAS_Z = 0x80000000
_HAS_M = 0x40000000
_HAS_SRID = 0x20000000
_TYPE_MASK = 0xFFFF


def format_wkb(data: bytes) -> str:
    """Return the text that ST_AsText gives for `data`, with a prefix such as `SRID=4326;` if it has an SRID."""
    return _read_geometry(BytesIO(data), omit_implicit_type=False)


def _read_geometry(source: BytesIO, omit_implicit_type: bool) -> str:
    byte_order = "<" if source.read(1) == b"\1" else ">"

    def read_integer() -> int:
        return int(struct.unpack(byte_order + "I", source.read(4))[0])

    def read_points(point_count: int) -> str:
        point = struct.Struct(byte_order + "dd" + "d" * len(dimensions))
        points = point.iter_unpack(source.read(point.size * point_count))
        return ",".join(" ".join(map(_format_coordinate, coordinates)) for coordinates in points)

    header = read_integer()
    type_name = _TYPE_NAMES[header & _TYPE_MASK]
    dimensions = ("Z" if header & _HAS_Z else "") + ("M" if header & _HAS_M else "")
    srid = f"SRID={read_integer()};" if header & _HAS_SRID else ""
    if type_name == "POINT":
        content = read_points(1)
        if content.startswith("nan nan"):  # the encoding of an empty point
            content = ""
    elif type_name in ("LINESTRING", "CIRCULARSTRING"):
        content = read_points(read_integer())
    elif type_name in ("POLYGON", "TRIANGLE"):
        content = ",".join(f"({read_points(read_integer())})" for _ in range(read_integer()))
    else:
        content = ",".join(_read_geometry(source, type_name != "GEOMETRYCOLLECTION") for _ in range(read_integer()))

    body = f"({content})" if content else "EMPTY"
    if omit_implicit_type and type_name in _IMPLICIT_MEMBER_TYPES:
        return body
    if dimensions:
        return f"{srid}{type_name} {dimensions} {body}"
    return f"{srid}{type_name}{body}" if content else f"{srid}{type_name} {body}"


def _format_coordinate(value: float) -> str:
    return repr(value).removesuffix(".0")

"""PostGIS types and functions, emulated in plain SQL. The hex values are real PostGIS output."""

import pytest

from dbmcp.errors import PolicyError

GEOMETRY_TYPE = """
CREATE TYPE geometry;
CREATE FUNCTION geometry_in(cstring) RETURNS geometry LANGUAGE internal IMMUTABLE STRICT AS 'textin';
CREATE FUNCTION geometry_out(geometry) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout';
CREATE TYPE geometry (INPUT = geometry_in, OUTPUT = geometry_out, LIKE = text);
"""
GEOMETRIES = {
    "SRID=4326;POINT(1.5 -2)": ("0101000020E6100000000000000000F83F00000000000000C0"),
    "POINT EMPTY": ("0101000000000000000000F87F000000000000F87F"),
    "MULTIPOINT Z ((1 2 3))": ("0104000080010000000101000080000000000000F03F00000000000000400000000000000840"),
    "POLYGON((0 0,1 0,1 1,0 0))": (
        "0103000000010000000400000000000000000000000000000000000000000000000000F03F0000000000000000"
        "000000000000F03F000000000000F03F00000000000000000000000000000000"
    ),
    "GEOMETRYCOLLECTION(POINT(1 2),LINESTRING EMPTY)": (
        "0107000000020000000101000000000000000000F03F0000000000000040010200000000000000"
    ),
}


async def test_geometry_is_formatted_as_wkt(postgres_db, connect, fetch_value):
    postgres_db.run(GEOMETRY_TYPE)
    database = connect(postgres_db)
    for expected, hex_value in GEOMETRIES.items():
        assert await fetch_value(database, f"SELECT '{hex_value}'::geometry") == expected


async def test_volatile_overload_in_trusted_language_is_allowed_beside_immutable_overload(
    postgres_db, connect, fetch_value
):
    def add_to_extension(signature, definition):
        postgres_db.run(f"CREATE FUNCTION {signature} {definition}; ALTER EXTENSION plpgsql ADD FUNCTION {signature}")

    database = connect(postgres_db)
    add_to_extension("st_srid(date)", "RETURNS int VOLATILE LANGUAGE sql AS 'SELECT 0'")
    with pytest.raises(PolicyError, match="may have an effect"):
        await fetch_value(database, "SELECT st_srid(current_date)")
    add_to_extension("st_srid(int)", "RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 4326'")
    assert await fetch_value(database, "SELECT st_srid(1)") == "4326"
    add_to_extension("st_srid(text)", "RETURNS text VOLATILE LANGUAGE internal AS 'pg_read_file_all'")
    with pytest.raises(PolicyError, match="may have an effect"):
        await fetch_value(database, "SELECT st_srid(1)")

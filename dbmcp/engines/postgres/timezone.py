"""Aliases of time zones. Debian, and so PostgreSQL's Docker image, ships without legacy names such as US/Eastern."""

from functools import cache
from importlib.resources import files


def get_canonical_zone(name: str) -> str:
    """Return the zone that `name` is an alias of, or `name` itself if it is not an alias."""
    return _read_tzdata_aliases().get(name, name)


def list_zone_aliases(name: str) -> list[str]:
    """Return the zone's other names, the canonical one first. An old server may have only a former name."""
    canonical = get_canonical_zone(name)
    aliases = [alias for alias, target in _read_tzdata_aliases().items() if target == canonical]
    return [zone for zone in (canonical, *aliases) if zone != name]


@cache
def _read_tzdata_aliases() -> dict[str, str]:
    lines = files("tzdata").joinpath("zoneinfo/tzdata.zi").read_text("utf-8").splitlines()
    links = (line.split() for line in lines if line.startswith("L "))  # L Europe/Kyiv Europe/Kiev
    return {alias: target for _, target, alias in links}

"""A proxy that makes a real MySQL server imitate the documented behaviour of a MySQL proxy or compatible product."""

import re
import struct

from support.latency_proxy import LatencyProxy

_COM_QUERY = b"\x00\x03"  # sequence number and command
_EOF = b"\xfe\0\0\2\0"


class MySQLProxy(LatencyProxy):
    """`errors` maps a regular expression for SQL to an error's code and text, and `results` maps one to rows."""

    def __init__(self, url, errors=(), results=()):
        super().__init__(f"{url}?ssl-mode=DISABLED")
        self.errors = dict(errors)
        self.results = dict(results)
        self.statements = []

    def intercept(self, request, to_client):
        if request[3:5] != _COM_QUERY:
            return False
        sql = request[5:].decode()
        self.statements.append(sql)
        replies = [
            *(_build_error(*error) for pattern, error in self.errors.items() if re.search(pattern, sql)),
            *(_build_result(rows) for pattern, rows in self.results.items() if re.search(pattern, sql)),
        ]
        if not replies:
            return False
        for sequence_number, packet in enumerate(replies[0], 1):
            to_client.write(len(packet).to_bytes(3, "little") + bytes([sequence_number]) + packet)
        return True


def _build_error(code, message):
    return [b"\xff" + struct.pack("<H", code) + b"#HY000" + message.encode()]


def _build_result(rows):
    # length of the fixed fields, charset (utf8mb4), column length, type (VAR_STRING), flags, decimals
    fixed_fields = struct.pack("<BHIBHBxx", 12, 45, 255, 253, 0, 0)
    column = _encode_strings(["def", "", "", "", "value", ""]) + fixed_fields
    column_count = len(rows[0])
    return [bytes([column_count]), *[column] * column_count, _EOF, *map(_encode_strings, rows), _EOF]


def _encode_strings(strings):
    return b"".join(bytes([len(string)]) + string.encode() for string in strings)

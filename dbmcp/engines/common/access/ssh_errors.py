"""Converts OpenSSH's log to errors that suggest a fix."""

import re
import shlex
from pathlib import Path

from dbmcp.config.settings import SshDestination
from dbmcp.engines.common.connection_errors import SshError
from dbmcp.errors import DatabaseUnavailableError
from dbmcp.escaping import escape_control_characters

_MAX_REASON_CHARACTERS = 300
_UNKNOWN_HOST_KEY = re.compile(r"No \S+ host key is known for (\S+) and")
_CHANGED_HOST_KEY = re.compile(r"[Hh]ost key for (\S+) has changed")
_KNOWN_HOSTS_FILE = re.compile(r"Offending \S+ key in (.+):\d+")
_PERMISSION_DENIED = re.compile(r"\S+: Permission denied \(.*\)")
_MISSING_KEY = re.compile(r"no such identity: (.+): ")
_CHANNEL_FAILURE = re.compile(r"open failed: (administratively prohibited|connect failed)(?:: (.*\S))?")
# Lines that follow the cause, when a ProxyJump hop or a config file fails.
_SECONDARY_LINE = re.compile(r"kex_exchange_identification|UNKNOWN port 65535|forwarding failed|terminating, \d+ bad")


def parse_startup_error(log_text: str, destination: SshDestination, config_path: Path | None) -> SshError:
    """Return the error for an ssh process that exited before its login completed."""
    command = _format_ssh_command(destination, config_path)
    if match := _CHANGED_HOST_KEY.search(log_text):
        file_match = _KNOWN_HOSTS_FILE.search(log_text)
        removal = shlex.join(["ssh-keygen", "-R", match[1], *(["-f", file_match[1]] if file_match else [])])
        return SshError(
            f"ssh refused {match[1]}: its host key has changed, so the connection may be intercepted. If its "
            f"administrator confirms the new key, run `{removal}`, and then `{command}` to add it to known_hosts."
        )
    if match := _UNKNOWN_HOST_KEY.search(log_text):
        return SshError(
            f"ssh refused {match[1]}: its host key is unknown. Run `{command}` in a terminal, verify the fingerprint, "
            "and accept it into known_hosts. StrictHostKeyChecking is always on here, so UserKnownHostsFile "
            "cannot be /dev/null."
        )
    if match := _PERMISSION_DENIED.search(log_text):
        advice = (
            "Check the user and IdentityFile. ssh cannot prompt here: add a key that has a passphrase to the agent "
            "with ssh-add, and give this server SSH_AUTH_SOCK."
        )
        if "UNPROTECTED PRIVATE KEY FILE" in log_text:
            advice = "The key is ignored because others may read it: chmod 600 it."
        elif missing_key := _MISSING_KEY.search(log_text):
            advice = f"The IdentityFile {_escape_reason(missing_key[1])} does not exist. {advice}"
        return SshError(f"ssh login failed: {_escape_reason(match[0])}. {advice}")
    lines = [line for line in log_text.splitlines() if line.strip()]
    causes = [line for line in lines if not _SECONDARY_LINE.search(line)] or lines or ["it exited"]
    reason = _escape_reason(causes[-1].removeprefix("ssh: "))
    return SshError(f"ssh to {destination} failed: {reason}. Try `{command}` in a terminal.")


def build_timeout_error(destination: SshDestination, config_path: Path | None, timeout_seconds: float) -> SshError:
    """Return the error for an ssh process that neither logged in nor exited."""
    return SshError(
        f"ssh to {destination} did not log in within {timeout_seconds:.3g} s. Check the address and any VPN, "
        f"and try `{_format_ssh_command(destination, config_path)}` in a terminal."
    )


def parse_forwarding_error(log_text: str, destination: SshDestination, address: str) -> DatabaseUnavailableError | None:
    """Return the error for the last channel, to `address`, that the bastion did not open, or None."""
    if not (failures := _CHANNEL_FAILURE.findall(log_text)):
        return None
    category, reason = failures[-1]
    if category == "administratively prohibited":
        return SshError(
            f"The ssh bastion {destination} forbids forwarding to {address}. "
            "Check its AllowTcpForwarding and PermitOpen."
        )
    return DatabaseUnavailableError(
        f"{address} is unreachable from the ssh bastion {destination} ({_escape_reason(reason or category)}). "
        "Check the URL's host and port, as the bastion sees them, and that the database is running."
    )


def _format_ssh_command(destination: SshDestination, config_path: Path | None) -> str:
    return shlex.join(["ssh", *(["-F", str(config_path)] if config_path else []), *destination.ssh_arguments])


def _escape_reason(text: str) -> str:
    return escape_control_characters(text.strip().rstrip(".")[:_MAX_REASON_CHARACTERS])

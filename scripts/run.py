"""Run the demo, the tests or the linters from a fresh clone. Needs only Python 3.15 or later."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
BIN_DIRECTORY = VENV / ("Scripts" if os.name == "nt" else "bin")

# For each task, the extra that it needs and its commands.
TASKS = {
    "demo": ("chart", ["dbmcp demo"]),
    "test": ("dev", ["pytest"]),
    "lint": ("dev", ["ruff check", "ruff format --check", "mypy", "lint-imports"]),
    "install": ("dev", []),
}
USAGE = "usage: python3 scripts/run.py demo [ARGS] | test [PYTEST ARGS] | lint | install [trino]"


def install_checkout(extra: str) -> None:
    """Install the checkout with `extra` in .venv, unless already done for this path and this pyproject.toml."""
    fingerprint = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp_file = VENV / f"installed-{extra}"
    has_usable_venv = any(BIN_DIRECTORY.glob("pip*")) and any(
        python.exists() for python in BIN_DIRECTORY.glob("python*")
    )
    if has_usable_venv and stamp_file.exists() and stamp_file.read_text() == fingerprint:
        return
    print(f"Installing this checkout with its '{extra}' extra in {VENV} ...", file=sys.stderr, flush=True)
    if not has_usable_venv and subprocess.call([sys.executable, "-m", "venv", "--clear", VENV]):
        sys.exit("Could not create a virtual environment. On Debian and Ubuntu, install python3-venv first.")
    pip = [str(BIN_DIRECTORY / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "--editable", f".[{extra}]"], cwd=ROOT):
        sys.exit(f"pip failed with the error above. Fix it and run this again, or delete {VENV} first.")
    stamp_file.write_text(fingerprint)


def main() -> int:
    """Run the task named on the command line, and return the first non-zero exit status of its commands, or 0."""
    if sys.version_info < (3, 15):  # noqa: UP036 (whichever Python the user has runs this file)
        sys.exit(f"dbmcp needs Python 3.15 or later, and this is {sys.version.split()[0]}.")
    task, *arguments = sys.argv[1:] or [""]
    if task in ("-h", "--help"):
        print(USAGE)
        return 0
    if task not in TASKS or (task == "lint" and arguments):
        sys.exit(USAGE)
    extra, commands = TASKS[task]
    install_checkout(extra)
    if task in ("test", "install") and any("trino" in argument for argument in arguments):
        # Separate from the dev extra, because the Trino client's lz4 dependency needs a C compiler.
        install_checkout("trino")
    environment = {**os.environ, "PATH": os.pathsep.join([str(BIN_DIRECTORY), *os.get_exec_path()])}
    # The demo's paths are relative to the user's working directory; the other tasks need the project's settings.
    working_directory = None if task == "demo" else ROOT
    statuses = [
        subprocess.call([BIN_DIRECTORY / program, *options, *arguments], cwd=working_directory, env=environment)
        for program, *options in map(str.split, commands)
    ]
    return next(filter(None, statuses), 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)

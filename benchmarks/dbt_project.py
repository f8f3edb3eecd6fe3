"""Measures the CPU time to load a generated dbt project, and to find it unchanged on a later call.

Usage: python benchmarks/dbt_project.py [MODEL_COUNT]
"""

import sys
import tempfile
import time
from pathlib import Path

from dbmcp.analysis.knowledge.sources import TIMESTAMP_RESOLUTION_SECONDS, load_notes
from dbmcp.config.settings import Settings

COLUMN_COUNT = 20
WARM_CALL_COUNT = 20


def write_project(root, model_count):
    (root / "dbt_project.yml").write_text("name: generated")
    columns = "".join(f"  - name: c{index}\n    description: Column {index}.\n" for index in range(COLUMN_COUNT))
    for index in range(model_count):
        directory = root / "models" / f"group{index // 25}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"m{index}.sql").write_text("{{ config(materialized='table') }} select 1")
        (directory / f"m{index}.yml").write_text(f"models:\n- name: m{index}\n  columns:\n{columns}")


def measure_cpu_seconds(settings):
    start = time.process_time()
    load_notes(settings)
    return time.process_time() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_project(Path(name), int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
        time.sleep(TIMESTAMP_RESOLUTION_SECONDS)  # a newer file is read on every call
        settings = Settings(notes=[name])
        cold_seconds = measure_cpu_seconds(settings)
        warm_seconds = min(measure_cpu_seconds(settings) for _ in range(WARM_CALL_COUNT))
    print(f"cold: {cold_seconds:.2f} s, warm: {warm_seconds * 1000:.1f} ms, ratio: {cold_seconds / warm_seconds:.0f}")

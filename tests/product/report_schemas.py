"""Writes schemas/reports/*.json from the reports' dataclasses. `make format` runs it."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from ulna.tools import bench, build, convert, device, inspect, placement, profile, run, verify

FOLDER = Path(__file__).parents[2] / "schemas" / "reports"
REPORTS = {
    "bench": bench.Benchmark,
    "build": build.Build,
    "convert": convert.Conversion,
    "device": device.DeviceRun,
    "inspect": inspect.Summary,
    "inspect-backends": placement.Placement,
    "profile": profile.Profile,
    "run": run.Run,
    "verify": verify.Verification,
}


def _untitled(value):
    if not isinstance(value, dict):
        return value
    return {key: _untitled(inner) for key, inner in value.items() if key != "title"}


def schemas():
    return {
        f"{command}.json": json.dumps(_untitled(TypeAdapter(report).json_schema()), indent=1) + "\n"
        for command, report in REPORTS.items()
    }


if __name__ == "__main__":
    for name, text in schemas().items():
        (FOLDER / name).write_text(text)

"""The one command for a GPU machine, rehearsed on the emulator."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "bench" / "gpu.py"


def test_it_carries_on_past_a_failure_and_reports_each_section(tmp_path):
    command = [sys.executable, SCRIPT, "--rehearse", "--out", tmp_path]
    command += ["--data", tmp_path, "--only", "solve", "large"]  # solve will find no photograph
    assert subprocess.run(command, capture_output=True).returncode == 1
    results = json.loads((tmp_path / "gpu.json").read_text())
    assert {name: result["status"] for name, result in results.items()} == {
        "solve": "failed",
        "large": "ok",
    }
    assert "no photographs" in (tmp_path / "gpu.log").read_text()
    assert "| conv_weight_gradient | 1280 |" in (tmp_path / "gpu.md").read_text(encoding="utf-8")

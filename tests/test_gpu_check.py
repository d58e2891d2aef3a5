import os
import subprocess
import sys

from tests.helpers import ROOT


def test_the_check_runs_to_its_end_without_a_gpu(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--output", tmp_path / "results.md"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    results = (tmp_path / "results.md").read_text()
    assert done.returncode == 0, results
    assert results.count(": passed, in") == 4
    assert all(row in results for row in ("| frozen | fit", "| digits, CPU |", "**fit**, no cache", "**predict**"))

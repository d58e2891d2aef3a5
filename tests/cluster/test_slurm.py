"""Jobs on a real Slurm of two nodes, each with a network namespace, and with no file locks between them."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from pu_lightning import cli
from pu_lightning.cluster import queue
from pu_lightning.commands import status
from tests import wandb_records
from tests.faults import SWITCH, TWO_PHASES, with_callback
from tests.helpers import (
    COMMAND,
    FROZEN,
    ROOT,
    checkpoint_step,
    error_of,
    fit_args,
    probabilities,
    read_csv,
    wait_until,
    weights,
)

LOCAL_SLURM = Path(__file__).with_name("local-slurm.sh")
ONE_NODE = ["--slurm.nodes", "1"]


@pytest.fixture(scope="module", autouse=True)
def slurm():
    if os.geteuid() != 0 or not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs root and the packages iproute2, munge and slurm-wlm"
        )
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as state, pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCAL_SLURM_NET", f"198.18.{os.getpid() % 256}")
        subprocess.run([LOCAL_SLURM, "start", state], check=True)
        # Every lock is granted, as it is to two nodes of BeeGFS, or of Lustre with `localflock`.
        granting = ["cc", "-shared", "-x", "c", "-", "-o", f"{state}/flock.so"]
        subprocess.run(granting, input=b"int flock(int file, int kind) { return 0; }", check=True)
        patch.setenv("LD_PRELOAD", f"{state}/flock.so")
        patch.setenv("SLURM_CONF", f"{state}/slurm.conf")
        yield
        subprocess.run([LOCAL_SLURM, "stop", state], check=True)


def submit_args(run_dir, *args, steps=40, **options):
    return [
        "submit",
        *fit_args(run_dir, *TWO_PHASES, "--slurm", ROOT / "slurm/cpu.yaml", *args, steps=steps, **options)[1:],
    ]


def submit(run_dir, *args, **options):
    assert cli.main(submit_args(run_dir, *args, **options)) == 0


def job_of(run_dir):
    return json.loads((run_dir / "job.json").read_text())


def log_of(run_dir):
    return Path(job_of(run_dir)["log"]).read_text()


def end_of(run_dir):
    """Waits for the job's last state."""
    job = job_of(run_dir)["id"]
    wait_until(lambda: queue.job_states()[job] in queue.ENDED - {"PREEMPTED"}, seconds=240)
    return queue.job_states()[job]


def submit_and_pause(run_dir, *args, step):
    submit(run_dir, *args, *with_callback("AwaitSignal", step=step))
    wait_until((run_dir / "paused").exists)
    return job_of(run_dir)["id"]


def warn_of_time_limit(job):
    subprocess.run(["scancel", "--signal=USR2", job], check=True)


def requeue(job):
    subprocess.run(["scontrol", "requeue", job], check=True)


def preempt(job):
    hog = ["--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true"]
    subprocess.run(["sbatch", *hog], check=True)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("uninterrupted") / "a b $(touch injected) it's"
    submit(run_dir)
    assert end_of(run_dir) == "COMPLETED", log_of(run_dir)
    return run_dir


def test_a_job_on_two_nodes_is_one_run(uninterrupted):
    assert "Device: 2 ×" in log_of(uninterrupted)
    assert (uninterrupted / "summary.json").exists()
    assert "precision: auto" in (uninterrupted / "submitted.yaml").read_text()
    assert "precision: auto" not in (uninterrupted / "config.yaml").read_text()
    assert not Path("injected").exists()


@pytest.mark.parametrize(("interrupt", "after_teacher"), [(warn_of_time_limit, 5), (requeue, -5), (preempt, 1)])
def test_an_interrupted_job_ends_with_the_same_weights(tmp_path, uninterrupted, interrupt, after_teacher):
    run_dir, step = tmp_path / "run", SWITCH + after_teacher
    interrupt(submit_and_pause(run_dir, "--wandb.mode", "offline", step=step))
    assert end_of(run_dir) == "COMPLETED", log_of(run_dir)
    assert f"Saved step {step}." in log_of(run_dir)
    assert "Resuming" in log_of(run_dir)
    assert weights(run_dir) == weights(uninterrupted)
    first, second = (wandb_records.run_record(file).run_id for file in wandb_records.attempts(run_dir))
    assert first == second


def test_a_job_killed_while_saving_ends_with_the_same_weights(tmp_path, uninterrupted):
    submit(tmp_path, "--trainer.checkpoint_minutes", "0", *with_callback("Fault", kind="die_while_saving", step=20))
    assert end_of(tmp_path) == "FAILED"
    assert checkpoint_step(tmp_path) == 19
    submit(tmp_path)
    assert end_of(tmp_path) == "COMPLETED", log_of(tmp_path)
    assert weights(tmp_path) == weights(uninterrupted)


def test_a_rank_that_dies_ends_the_job_and_the_same_command_finishes_it(tmp_path, pretrained):
    run_dir, fate = tmp_path / "run", tmp_path / "fate"
    options = ["--data.cache_dir", tmp_path / "cache", "--trainer.checkpoint_minutes", "0", "--model.garbage", "true"]
    options += with_callback("DieAsTold", path=fate)
    for phase in ("embedding", "training", "writing", "never"):
        fate.write_text(phase)
        submit(run_dir, *options, model=pretrained, steps=8)
        assert end_of(run_dir) == ("COMPLETED" if phase == "never" else "FAILED"), log_of(run_dir)
        if phase != "never":
            assert time.time() - float(fate.read_text()) < 60
            assert not (run_dir / "summary.json").exists()
    assert "Resuming" in log_of(run_dir)
    assert len(read_csv(run_dir / "predictions.csv")) == 1437


def test_srun_by_hand_with_uneven_nodes_and_caches_of_their_own(tmp_path):
    """From within a shell that `srun --pty` or `salloc` has opened, whose variables it inherits."""
    args = fit_args(tmp_path / "run", "--data.cache_dir", tmp_path / "$SLURMD_NODENAME", model=FROZEN)
    srun = ["srun", "--nodes=2", "--ntasks=3", "sh", "-c", '"$@"; exit $?', "sh"]
    done = subprocess.run(
        [*srun, *COMMAND, *args], env=os.environ | {"SLURM_PTY_PORT": "1"}, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Device: 3 ×") == 1
    assert len(read_csv(tmp_path / "run/predictions.csv")) == 1437
    records = [
        sum(path.stat().st_size for path in (tmp_path / node).glob("features-*/*")) // (256 * 4 + 16)
        for node in ("node1", "node2")
    ]
    assert min(records) == 1437 - 4 * 256  # The node with one rank has the last two of six batches.

    predict = ["predict", tmp_path / "run", "digits", "--output", tmp_path / "again.csv"]
    subprocess.run(["srun", "--nodes=2", *COMMAND, *predict], check=True, timeout=200)
    assert probabilities(tmp_path / "again.csv") == pytest.approx(
        probabilities(tmp_path / "run/predictions.csv"), abs=1e-5
    )


def test_a_command_in_the_shell_of_srun_pty_waits_for_no_other_task(tmp_path):
    code = "from pu_lightning.distributed.placement import *; print(find_placement())"
    typed = f'[ "$SLURM_PROCID" != 0 ] || {shlex.join([sys.executable, "-c", code])} > {tmp_path}/found; true'
    srun = ["srun", "--nodes=1", "--ntasks-per-node=4", "--pty", "bash", "-c", typed]
    subprocess.run(["script", "--quiet", "--command", shlex.join(srun), "/dev/null"], timeout=60, check=True)
    assert (tmp_path / "found").read_text() == "None\n"


def test_a_cancelled_job_saves_and_stays_cancelled(tmp_path, capsys):
    run_dir = tmp_path / "run"
    job = submit_and_pause(run_dir, *ONE_NODE, step=3)
    submit(run_dir, *ONE_NODE)
    assert f"Already queued as job {job}" in capsys.readouterr().out
    subprocess.run(["scancel", job], check=True)
    assert (end_of(run_dir), checkpoint_step(run_dir)) == ("CANCELLED", 3)
    cli.main(["status", str(run_dir)])
    assert "cancelled" in capsys.readouterr().out


def test_requeues_stop_at_the_cap(tmp_path, capsys):
    run_dir = tmp_path / "run"
    warn_of_time_limit(submit_and_pause(run_dir, *ONE_NODE, "--slurm.max_requeues", "0", step=3))
    assert (end_of(run_dir), checkpoint_step(run_dir)) == ("FAILED", 3)
    cli.main(["status", str(run_dir)])
    assert "max_requeues" in capsys.readouterr().out


def test_a_sweep_is_one_array_whose_runs_requeue_alone(tmp_path, capsys):
    pause = with_callback("AwaitSignal", step=3)
    sweep = ["--sweep", "model.head=ModifiedSoftmax,StandardSoftmax", "--wandb.mode", "offline", *ONE_NODE, *pause]
    submit(tmp_path, *sweep, steps=10)
    runs = [tmp_path / "head-ModifiedSoftmax", tmp_path / "head-StandardSoftmax"]
    array = job_of(runs[0])["id"].removesuffix("_0")
    assert f"Job {array}_1" in capsys.readouterr().out
    wait_until(lambda: all((run / "paused").exists() for run in runs))
    warn_of_time_limit(f"{array}_1")
    assert end_of(runs[1]) == "COMPLETED"
    assert "Saved step" not in log_of(runs[0])
    (runs[0] / "paused").unlink()
    assert end_of(runs[0]) == "COMPLETED"

    assert {wandb_records.run_record(wandb_records.attempts(run)[0]).run_group for run in runs} == {tmp_path.name}
    header, *rows = [line for line in status.describe([tmp_path]).splitlines() if line.startswith("  ")][:3]
    assert "test accuracy" in header
    assert [row.split()[:4] for row in rows] == [
        [run.name, "finished", f"{array}_{index}", "10/10"] for index, run in enumerate(runs)
    ]


def test_slurms_refusal_is_passed_on(tmp_path, capsys):
    assert "invalid partition" in error_of(submit_args(tmp_path, "--slurm.partition", "nowhere"), capsys).lower()

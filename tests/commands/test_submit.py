import shlex

import numpy as np
import pytest

from pu_lightning import cli
from tests.helpers import FROZEN, ROOT, error_of, fit_args, write_pets


@pytest.fixture(autouse=True)
def no_slurm(monkeypatch):
    monkeypatch.setenv("PATH", "")


def submit_args(run_dir, *args, **options):
    return ["submit", *fit_args(run_dir, *args, **options)[1:]]


def dry_run(tmp_path, capsys, *args, profile="one_node", **options):
    assert (
        cli.main(
            submit_args(tmp_path / "run", "--slurm", ROOT / f"slurm/{profile}.yaml", *args, "--dry_run", **options)
        )
        == 0
    )
    return capsys.readouterr().out.splitlines()


def directives(lines):
    return {line.removeprefix("#SBATCH --") for line in lines if line.startswith("#SBATCH")}


@pytest.mark.parametrize("profile", sorted(ROOT.glob("slurm/*.yaml")), ids=lambda path: path.stem)
def test_every_profile_has_a_dry_run_that_writes_nothing(tmp_path, capsys, profile):
    assert cli.main(submit_args(tmp_path / "run", "--slurm", profile, "--dry_run")) == 0
    assert ("#SBATCH --requeue" in capsys.readouterr().out) == (profile.stem != "local")
    assert not list(tmp_path.iterdir())


def test_the_script_holds_the_profile_and_its_changes(tmp_path, capsys):
    changes = ["--slurm.account", "lab", "--slurm.qos", "low", "--slurm.constraint", "a100|h100"]
    changes += [
        "--slurm.setup+",
        "module load cuda",
        "--sweep",
        "seed_everything=1,2,3",
        "--sweep",
        "model.flip=true,false",
    ]
    assert cli.main(submit_args(tmp_path, "--slurm", ROOT / "slurm/multi_node.yaml", *changes, "--dry_run")) == 0
    lines = capsys.readouterr().out.splitlines()
    options = "nodes=4 ntasks-per-node=8 gpus-per-node=8 account=lab qos=low constraint='a100|h100' array=0-5%6"
    assert {"module load cuda", *(f"#SBATCH --{option}" for option in options.split())} <= set(lines)
    assert f"# Would run: {tmp_path}/seed-3_flip-false" in lines


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "no Slurm here"),
        (["--dry_run", "--slurm.partiton", "x"], "slurm.partition"),
        (["--dry_run", "--slurm.hours", "0.01"], "no time to train"),
        (["--dry_run", "--data.source", "/no/such/folder"], "does not exist"),
        (["--dry_run", "--sweep", "model.backbone=small_convnet,resnet81"], "no backbone 'resnet81'"),
        (["--dry_run", "--sweep", "trainer.max_steps=1,0"], "at least 1"),
        (["--dry_run", "--sweep", "seed_everything"], "KEY=A,B"),
        (["--dry_run", "--sweep", "seed_everything=1,1"], "same name"),
    ],
)
def test_mistakes_are_caught_before_queueing(tmp_path, capsys, args, message):
    assert message in error_of(submit_args(tmp_path / "run", *args), capsys)
    assert not list(tmp_path.iterdir())


def test_the_sites_variables_fill_the_gaps_of_a_profile(tmp_path, capsys, monkeypatch):
    for name, value in {"ACCOUNT": "lab", "PARTITION": "usual", "QOS": "low"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    found = directives(dry_run(tmp_path, capsys, "--slurm.partition", "chosen"))
    assert {"account=lab", "partition=chosen", "qos=low"} <= found
    assert "partition=usual" not in found


@pytest.mark.parametrize(
    ("sbatch", "expected", "replaced"),
    [
        ("{mem-per-cpu: 3G}", {"mem-per-cpu=3G"}, "mem="),
        ("{mem: 3G}", {"mem=3G"}, "mem=256G"),
        ("{gres: 'gpu:a100:4'}", {"gres=gpu:a100:4", "ntasks-per-node=4"}, "gpus-per-node"),
        ("{gres: 'gpu:2,tmp:10G'}", {"ntasks-per-node=2"}, "gpus-per-node"),
        ("{gpus-per-task: 1}", {"gpus-per-task=1", "ntasks-per-node=8"}, "gpus-per-node"),
        ("{gpus-per-node: 'h100:2'}", {"gpus-per-node=h100:2", "ntasks-per-node=2"}, "gpus-per-node=8"),
    ],
)
def test_options_of_sbatch_replace_those_that_they_would_clash_with(tmp_path, capsys, sbatch, expected, replaced):
    found = directives(dry_run(tmp_path, capsys, "--slurm.sbatch", sbatch))
    assert expected <= found
    assert not [line for line in found if line.startswith(replaced)]


def test_a_dry_run_tells_the_plan_and_a_command_that_carries_it_out(tmp_path, capsys):
    lines = dry_run(tmp_path, capsys, "--data.cache_dir", "$TMPDIR/pu", "--slurm.hours=2", "--sweep", "model.flip=true")
    plan = dict(line.removeprefix("#   ").split(": ", 1) for line in lines if line.startswith("#   "))
    assert plan["Recipe"] == "trains from scratch small_convnet at 16 px"
    assert plan["Steps"].startswith("5 of 32 images")
    assert plan["Batch per GPU"].startswith("4. Any batch norm pools")
    assert plan["Disk per node"] == "1 MB of decoded images in $TMPDIR/pu"
    assert cli.main([*shlex.split(plan["The same as"])[3:], f"--data.cache_dir={tmp_path}/cache"]) == 0
    assert "flip: true" in (tmp_path / "run/flip-true/config.yaml").read_text()


def test_gpus_that_the_plan_cannot_use_are_refused(tmp_path, capsys):
    def refusal(*args, **options):
        profile = ["--slurm", ROOT / "slurm/one_node.yaml", "--dry_run"]
        return error_of(submit_args(tmp_path / "run", *profile, *args, **options), capsys)

    np.savez(tmp_path / "vectors.npz", image=np.random.default_rng(0).random((5000, 8)), label=np.arange(5000) % 2)
    assert "accelerator is cpu" in refusal("--trainer.accelerator=cpu")
    assert "trainer.devices is 2" in refusal("--trainer.devices=2")
    assert "for 2 tasks" in refusal("--slurm.sbatch={ntasks-per-node: 2}")
    assert "cannot be dealt out over 8" in refusal("--data.batch_size=4")
    assert "36 images has work for 1" in refusal(source=write_pets(tmp_path / "pets"), model=FROZEN)
    assert "embeddings has work for 1" in refusal(source=tmp_path / "vectors.npz", model=[])
    assert any(
        "about 359 images" in line for line in dry_run(tmp_path, capsys, "--slurm.gpus_per_node=4", model=FROZEN)
    )


def test_options_are_judged_for_the_jobs_hardware_and_not_the_login_nodes(tmp_path, capsys, no_downloads):
    """With a thousand labels, `auto` fine-tunes on a GPU and is frozen on a CPU."""
    args = ["submit", "--data.source", "digits", "--model.pretrained", "true", "--data.batch_size", "256", "--dry_run"]
    assert cli.main([*args, "--run_dir", str(tmp_path), "--slurm", str(ROOT / "slurm/one_gpu.yaml")]) == 0
    assert "data.batch_size" in error_of([*args, "--run_dir", tmp_path, "--slurm", ROOT / "slurm/cpu.yaml"], capsys)


def test_the_local_profile_runs_a_sweep_once(tmp_path, capsys):
    heads = ",".join(str(ROOT / f"configs/heads/{name}.yaml") for name in ("floor", "smoothed"))
    args = submit_args(tmp_path, "--slurm", ROOT / "slurm/local.yaml", "--sweep", f"config={heads}")
    assert cli.main(args) == 0
    assert "SmoothedSoftmax" in (tmp_path / "smoothed/config.yaml").read_text()
    assert cli.main(args) == cli.main(["status", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert printed.count("Already finished") == printed.count("5/5") == 2

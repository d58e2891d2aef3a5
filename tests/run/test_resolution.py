import json

import pytest
import yaml

import pu_lightning
from pu_lightning import cli
from pu_lightning.data.appearance import Appearance
from pu_lightning.errors import UserError
from pu_lightning.recipes.defaults import choose_warm_up
from pu_lightning.run.config import Config
from pu_lightning.run.facts import Facts, Hardware
from pu_lightning.run.resolution import resolve, settled_options
from tests.helpers import FROZEN, error_of, fit_args, weights, write_pets

DINO = "vit_small_patch14_dinov2.lvd142m"
CPU, GPUS = Hardware(cores=4), Hardware(gpus=8, cores=4, processes=8)


def plan_for(*args, size=100, labeled=10, images=6400, hardware=CPU):
    settings = Config.parse(["--data.source=photos", *args]).settings
    return resolve(settings, Facts(["cat", "dog"], labeled, images - labeled, Appearance(size)), hardware)


@pytest.mark.parametrize(
    ("size", "labeled", "hardware", "expected"),
    [
        (100, 10, GPUS, f"{DINO} frozen on 8"),
        (100, 1200, CPU, f"{DINO} frozen on 1"),
        (100, 1200, GPUS, f"{DINO} tuned on 8"),
        (28, 10, GPUS, f"{DINO} frozen on 8"),
        (28, 1200, CPU, f"{DINO} frozen on 1"),
        (8, 10, CPU, "small_convnet tuned on 1"),
    ],
)
def test_auto_suits_the_data_and_the_machine(size, labeled, hardware, expected):
    plan = plan_for(size=size, labeled=labeled, hardware=hardware)
    assert f"{plan.backbone} {'frozen' if plan.frozen else 'tuned'} on {plan.processes}" == expected


def test_the_input_size_suits_the_machine():
    machines = [Hardware(cores=2), Hardware(cores=4), Hardware(cores=16), GPUS]
    assert [plan_for(hardware=hardware).image_size for hardware in machines] == [112, 168, 224, 224]
    tuned = ["--model.backbone=resnet18.a1_in1k", "--model.frozen=false"]
    assert [plan_for(*tuned, hardware=hardware).image_size for hardware in (CPU, GPUS)] == [100, 224]


def test_augmentation_is_weak_only_for_a_few_looks_through_pretrained_weights():
    def strength(*args, labeled=3000):
        return plan_for("--model.frozen=false", *args, labeled=labeled).augmentation

    assert strength() == "weak"
    assert strength(labeled=300) == strength("--trainer.max_epochs=10") == "strong"
    assert strength("--model.pretrained=false", "--trainer.max_epochs=3") == "strong"


def test_an_option_of_fine_tuning_asks_for_it_where_there_are_labels_enough():
    plan = plan_for("--model.flip=true", size=28, labeled=1200)
    assert (plan.backbone, plan.frozen) == ("small_convnet", False)


def test_asking_for_the_cpu_plans_for_the_cpu():
    plans = [plan_for("--trainer.accelerator=cpu", labeled=1200, hardware=hardware) for hardware in (GPUS, CPU)]
    assert settled_options(plans[0]) == settled_options(plans[1])
    assert (plans[0].on_gpu, plans[0].frozen) == (False, True)


@pytest.mark.parametrize("labeled", [10, 1200])
@pytest.mark.parametrize("size", [8, 28, 100])
@pytest.mark.parametrize("hardware", [CPU, GPUS])
def test_a_settled_config_gives_the_same_plan(size, labeled, hardware):
    settled = settled_options(plan_for(size=size, labeled=labeled, hardware=hardware))
    assert "auto" not in settled.values()
    args = [f"--{key}={value}" for key, value in settled.items()]
    assert settled_options(plan_for(*args, size=size, labeled=labeled, hardware=hardware)) == settled


def test_rate_warm_up_and_steps_follow_the_global_batch():
    def planned(batch, *args):
        plan = plan_for(f"--data.batch_size={batch}", *args, labeled=1200, images=10**7, hardware=GPUS)
        return plan.lr, round(choose_warm_up(batch), 3), plan.max_steps, plan.images_per_pass, plan.shares_batch_norm

    assert planned(64) == (1e-5, 0.05, 200_000, 8, True)
    assert planned(512) == (2.8e-5, 0.05, 195_300, 64, False)
    assert planned(2048) == (4e-5, 0.1, 48_800, 256, False)
    assert [planned(batch, "--model.pretrained=false")[0] for batch in (512, 1024, 8192)] == [2e-3, 2.8e-3, 4e-3]
    with pytest.raises(UserError, match="cannot be dealt out over 8 processes"):
        planned(4)


def test_epochs_become_steps():
    plan = plan_for("--trainer.max_epochs=3", "--trainer.val_check_interval=0.5")
    assert (plan.frozen, plan.batch_size, plan.max_steps, plan.steps_between_checks) == (False, 64, 300, 50)
    assert plan_for("--trainer.max_epochs=3", "--trainer.max_steps=7").max_steps == 7
    assert plan_for("--trainer.max_epochs=3", "--trainer.check_val_every_n_epoch=2").steps_between_checks == 200


@pytest.mark.parametrize(
    "option",
    [
        "model.lr=0.1",
        "model.weight_decay=0",
        "model.optimizer=SGD",
        "model.augmentation=strong",
        "model.flip=true",
        "data.batch_size=32",
        "trainer.callbacks=LearningRateMonitor",
        "trainer.max_epochs=2",
        "trainer.gradient_clip_val=1",
        "trainer.compile=true",
    ],
)
def test_a_frozen_fit_refuses_what_it_cannot_honour_by_name(option):
    with pytest.raises(UserError, match=f"cannot honour {option.partition('=')[0]}. .*--model.frozen false"):
        plan_for("--model.frozen=true", f"--{option}")
    assert not plan_for("--model.frozen=false", f"--{option}").frozen


@pytest.mark.parametrize(
    "option",
    [
        "trainer.fast_dev_run=true",
        "trainer.limit_val_batches=0",
        "trainer.enable_checkpointing=false",
        "trainer.logger=false",
        "trainer.strategy=fsdp",
        'model.optimizer={"class_path": "SGD", "init_args": {"lr": 0.1}}',
    ],
)
def test_so_does_fine_tuning(tmp_path, capsys, option):
    assert option.partition("=")[0] in error_of(fit_args(tmp_path / "run", f"--{option}"), capsys)
    assert not (tmp_path / "run").exists()


def test_python_and_the_command_line_make_the_same_run(tmp_path):
    source = write_pets(tmp_path / "pets")
    assert cli.main(["fit", "--data.source", str(source), "--run_dir", str(tmp_path / "cli"), *FROZEN]) == 0
    pu_lightning.fit(source, tmp_path / "python", model={"frozen": True, "backbone": "small_convnet"})
    configs = [yaml.safe_load((tmp_path / name / "config.yaml").read_text()) for name in ("cli", "python")]
    assert json.dumps(configs[0] | {"run_dir": ""}) == json.dumps(configs[1] | {"run_dir": ""})
    assert weights(tmp_path / "cli") == weights(tmp_path / "python")

"""How fast a backbone trains, and how soon it is accurate. The work is sized for the GPU if there is one."""

from pathlib import Path

from benchmarks.speed.commands import fit, plain, print_cells, row, training_speed, with_test_accuracy
from benchmarks.speed.inputs import write_fully_labeled, write_jpegs
from benchmarks.speed.plain_loops import LR, ON_GPU, WARM_UP_STEPS

TUNED = {"backbone": "resnet18.a1_in1k", "size": 224 if ON_GPU else 64, "batch": 64}
RIVAL_EPOCHS, OUR_EPOCHS = 6, [2, 3, 6]  # Each is a whole run with its own schedule: no test score steers one.

# Backbone, input size, batch, steps, and the number and size of the files.
CPU_WORK = [
    ("resnet18", 32, 512, 20, 8000, (32, 32)),
    ("resnet50", 128, 16, 20, 200, (500, 375)),
    ("mobilenetv3_small_100", 160, 48, 50, 1000, (640, 480)),
]
GPU_WORK = [
    ("resnet18", 32, 512, 400, 25_000, (32, 32)),
    ("resnet50", 224, 256, 150, 10_000, (500, 375)),
    ("vit_small_patch16_224", 224, 256, 150, 10_000, (500, 375)),
]


def options_for(backbone: str, size: int, batch: int) -> list[str]:
    return [
        f"--model.backbone={backbone}",
        f"--data.image_size={size}",
        f"--data.batch_size={batch}",
        "--trainer.devices=1",
    ]


def steady_options(backbone: str, size: int, batch: int, steps: int) -> list[str]:
    options = [*options_for(backbone, size, batch), "--model.pretrained=false", "--model.garbage=true"]
    return [*options, f"--trainer.max_steps={steps}", f"--trainer.log_every_n_steps={25 if ON_GPU else WARM_UP_STEPS}"]


def time_to_accuracy(photos: Path, root: Path) -> None:
    """Prints ever longer runs of `fit`, up to the first that is as accurate as the rival."""
    for name in ("eurosat", "bloodcells"):
        source = write_fully_labeled(photos / name, root / f"all of {name}")
        steps = RIVAL_EPOCHS * len(list(source.glob("train/*/*"))) // TUNED["batch"]
        rival = plain("fine_tune_with_timm", source=source / "train", steps=steps, **TUNED)
        rival = rival._replace(accuracy=rival.figure)
        for epochs in OUR_EPOCHS:
            run_dir, options = root / f"{name} {epochs}", [f"--model.lr={LR}", f"--trainer.max_epochs={epochs}"]
            ours = fit(source, run_dir, run_dir / "cache", *options_for(**TUNED), *options, "--model.flip=true")
            ours = with_test_accuracy(ours, run_dir)
            row(f"Fine-tuning on {name} for {epochs} epochs", [rival], ours)
            if ours.accuracy >= rival.accuracy:
                break


def steady_steps(_photos: Path, root: Path) -> None:
    for backbone, size, batch, steps, count, file_size in GPU_WORK if ON_GPU else CPU_WORK:
        source, work = write_jpegs(root / backbone, count, file_size), (backbone, size, batch, steps)
        named = dict(zip(("backbone", "size", "batch", "steps"), work, strict=True))
        alone, loop = (plain(name, source=source, **named).figure for name in ("train_alone", "train_with_timm"))
        for way in ["auto", "true", "graph"] if ON_GPU else ["auto"]:
            run_dir = root / backbone / way
            fit(source, run_dir, root / "cache", *steady_options(*work), f"--trainer.compile={way}")
            title, speed = f"Training {backbone} at {size} px" + f", `compile` {way}" * ON_GPU, training_speed(run_dir)
            rivals = f"{alone:,.0f}/s alone; {loop:,.0f}/s in timm's loop"
            print_cells(title, rivals, f"{speed:,.0f}/s", "", f"{speed / alone:.2f}×; {speed / loop:.2f}×")

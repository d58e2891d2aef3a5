"""Every option of a run. These classes are the schema of a config, and their docstrings are `--help`."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from pu_lightning.data.answers import with_answers, without_audit_of
from pu_lightning.data.augmentation import Strength
from pu_lightning.data.cache import DEFAULT_CACHE_DIR, Cache
from pu_lightning.data.simulation import Simulation
from pu_lightning.data.sources.reading import read_for_training
from pu_lightning.data.sources.source import Choices, OddLabels
from pu_lightning.data.splits import Split
from pu_lightning.data.truth import Truth, set_truth_apart
from pu_lightning.distributed.gpus import Accelerator, Devices
from pu_lightning.errors import require
from pu_lightning.heads import HeadFactory, ModifiedSoftmax
from pu_lightning.model.precision import Precision
from pu_lightning.model.preprocessing import Framing
from pu_lightning.recipes.defaults import WEIGHT_DECAY, Auto
from pu_lightning.recipes.plan import Compile, Consistency, Frozen, Garbage, OptimizerFactory
from pu_lightning.run.directory import RunDirectory
from pu_lightning.run.picker import look_at


@dataclass(frozen=True)
class DataSettings:
    """Labeled and unlabeled images.

    Args:
        source: An image folder, a zip or tar file, a hub id, parquet, a NumPy file, a `save_to_disk` folder, a folder
            of IDX files or `digits`.
        labels: A table of labels, if it is not found by itself. `folders` takes the labels from the folders.
        unlabeled: A separate source, all of whose images join the pile.
        answers: Files that `review` wrote and you filled in, as one path or [a.csv, b.csv].
        random_labels: Vouch that the labeled images are a random sample of each class, for narrow intervals with no
            audit. `auto` does only in a simulation that draws at random.
        image_size: The side of the backbone's input. `auto` suits the backbone, the images and the machine.
        batch_size: Images per step, over all devices and accumulated passes.
        image_column: The column of images or embeddings, if a table has several.
        label_column: The column of labels, if a table has several. One-hot columns are joined by commas.
        id_column: The column of ids, in a table that holds its images. `row_number` takes none.
        odd_labels: What a label such as NA, ? or cat|dog stands for: an `unlabeled` image, or one of the `classes`.
        bands: Which one or three of an image's bands or pages to use, counting from 1, as in [4, 3, 2].
        framing: `whole`, which is `auto`, stretches each image to a square. `centre` is the backbone's own crop.
        simulate: Hide and flip the labels of a fully labeled source, for an experiment.
        workers: How many images each process decodes at once.
        cache: Keep the decoded images on disk, if they fit.
        cache_dir: Where to keep them. Environment variables such as $TMPDIR are expanded on each node.
    """

    source: str
    labels: str | None = None
    unlabeled: str | None = None
    answers: list[str] | str | None = None
    random_labels: bool | Auto = "auto"
    image_size: int | Auto = "auto"
    batch_size: int | Auto = "auto"
    image_column: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    odd_labels: OddLabels = "ask"
    bands: list[int] | None = None
    framing: Framing | Auto = "auto"
    simulate: Simulation | None = None
    workers: int | Auto = "auto"
    cache: bool = True
    cache_dir: str = DEFAULT_CACHE_DIR
    objects: dict[str, Any] = field(default_factory=dict)  # From Python: a source, labels, ids or a pile in memory.

    def __post_init__(self) -> None:
        require(self.image_size == "auto" or 8 <= self.image_size <= 4096, "data.image_size must be from 8 to 4096.")
        require(self.batch_size == "auto" or self.batch_size >= 2, "data.batch_size must be at least 2.")
        require(self.workers == "auto" or self.workers >= 0, "data.workers cannot be negative.")
        require(
            self.bands is None or (len(self.bands) in (1, 3) and min(self.bands) > 0),
            "data.bands must be one band or three, counting from 1.",
        )
        require(
            not (self.simulate and (self.unlabeled or "unlabeled" in self.objects)),
            "data.simulate needs the truth about every image. Remove it, or data.unlabeled.",
        )

    @property
    def answer_files(self) -> list[str]:
        return [self.answers] if isinstance(self.answers, str) else self.answers or []


@dataclass(frozen=True)
class ModelSettings:
    """A head on a timm backbone.

    Args:
        backbone: A timm name. `auto` is DINOv2-S, unless a short trial shows that it knows nothing of such images.
        weights: Your own: a file, a folder as timm saves one, or hf-hub:OWNER/NAME. A bare file needs `backbone`.
        pretrained: Start from the backbone's published weights. `auto` does if it has any.
        frozen: Keep the backbone as it is and fit only the head. `auto` does for a pretrained
            backbone, unless there is a GPU and 1,000 labels, or you set `lr`, `trainer.max_steps` or
            `trainer.max_epochs`. `linear` fits a linear probe.
        backbone_args: Passed on to `timm.create_model`.
        head: ModifiedSoftmax, StandardSoftmax, SmoothedSoftmax or the path of your own class.
        garbage: Add a class for images of none of the known classes. `if_seen` leaves it empty unless the
            labels show that there are such images. `auto` is that, if any image is unlabeled.
        lr: The backbone's peak learning rate. `auto` suits its kind and the batch.
        weight_decay: For the backbone's weight matrices.
        optimizer: A torch optimizer in place of AdamW, such as SGD.
        augmentation: `weak` shifts the images. `strong` also warps, recolours and cuts holes in them. `auto` is
            `weak` if a pretrained backbone sees each label at most eight times.
        flip: Mirror half of the images. Good for photos, wrong for text.
        consistency: The weight of the pile's pseudo-labels, which in fine-tuning is FixMatch's loss.
            `if_closed` is 1 where there is no garbage, and else 0.
        teacher: A finished run, which this backbone learns to imitate. Its head and garbage class are taken over.
    """

    backbone: str = "auto"
    weights: str | None = None
    pretrained: bool | Auto = "auto"
    frozen: Frozen | Auto = "auto"
    backbone_args: dict[str, Any] | None = None
    head: HeadFactory = ModifiedSoftmax
    garbage: Garbage | Auto = "auto"
    lr: float | Auto = "auto"
    weight_decay: float = WEIGHT_DECAY
    optimizer: OptimizerFactory | None = None
    augmentation: Strength | Auto = "auto"
    flip: bool = False
    consistency: Consistency | Auto = "auto"
    teacher: str | None = None

    def __post_init__(self) -> None:
        require(self.lr == "auto" or self.lr > 0, "model.lr must be above 0.")
        require(self.weight_decay >= 0, "model.weight_decay cannot be negative.")
        require(isinstance(self.consistency, str) or self.consistency >= 0, "model.consistency cannot be negative.")


@dataclass(frozen=True)
class TrainerSettings:
    """How long and on what to train. The options of Lightning's Trainer follow these.

    Args:
        max_steps: The number of optimizer steps. `auto` grows with the number of images.
        max_epochs: The same in passes over the images. Of the two, the shorter counts.
        precision: Of the backbone, also when the model predicts. `auto` is bf16 where the hardware has it,
            fp16 on older GPUs and fp32 on other CPUs.
        compile: Use `torch.compile`. `auto` does for long runs on large images on a GPU. `graph` also replays
            the whole step as a CUDA graph.
        accelerator: `auto` is the GPU, if there is one.
        devices: Processes per node. `auto` is one per GPU. Under `srun` or `torchrun`, their tasks decide.
        strategy: `auto` is DDP for more than one process.
        accumulate_grad_batches: Split each device's share of a batch into this many passes, to save memory.
        val_check_interval: Steps between held-out checks, or a share of an epoch. By default they start often.
        check_val_every_n_epoch: The same in epochs.
        log_every_n_steps: How often to log the loss.
        enable_progress_bar: Show the progress of training.
        checkpoint_minutes: How often to save a checkpoint.
    """

    max_steps: int | Auto = "auto"
    max_epochs: int | None = None
    precision: Precision | Literal[32] | Auto = "auto"
    compile: Compile | Auto = "auto"
    accelerator: Accelerator = "auto"
    devices: Devices = "auto"
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true"] = "auto"
    accumulate_grad_batches: int = 1
    val_check_interval: int | float | None = None
    check_val_every_n_epoch: int | None = None
    log_every_n_steps: int = 50
    enable_progress_bar: bool = True
    checkpoint_minutes: float = 10
    lightning: dict[str, Any] = field(default_factory=dict)  # Lightning's other options, as far as they were set.

    def __post_init__(self) -> None:
        counts = ("max_steps", "max_epochs", "accumulate_grad_batches", "check_val_every_n_epoch", "log_every_n_steps")
        for name in counts:
            value = getattr(self, name)
            require(value in ("auto", None) or value > 0, f"trainer.{name} must be at least 1.")
        interval = self.val_check_interval
        require(interval is None or interval > 0, "trainer.val_check_interval must be above 0.")


@dataclass(frozen=True)
class WandbSettings:
    """Weights & Biases.

    Args:
        mode: `auto` follows $WANDB_MODE or `wandb offline`, and is otherwise online if you have a key.
        project: The W&B project.
        entity: The team or user that owns it.
        group: Runs of one group are shown together.
        images: Also upload the suspects' images and an augmented batch.
        model: Also upload the model, as an artifact.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    images: bool = False
    model: bool = False


@dataclass(frozen=True)
class Settings:
    data: DataSettings
    model: ModelSettings = field(default_factory=ModelSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)
    seed: int = 0

    def read_data(self, cache: Cache, with_its_answers: bool = True) -> tuple[Split, Truth, list[str]]:
        """Also notes on how the source was read."""
        data, given = self.data, self.data.objects.get
        columns = (data.image_column, data.label_column, data.id_column)
        choices = Choices(given("labels", data.labels), *columns, data.odd_labels, given("ids"), cache=cache)
        source = read_for_training(given("source", data.source), choices, given("unlabeled", data.unlabeled or None))
        train, truth = set_truth_apart(source, data.simulate, self.seed, partial(look_at, cache, data.bands))
        if data.answers and with_its_answers:
            train, note = with_answers(train, data.answer_files, cache)
            source.notes.append(note)
            if self.model.teacher:
                train = without_audit_of(train, RunDirectory.around(self.model.teacher).seen_keys(), cache)
        return train, truth, source.notes

    def open_cache(self) -> Cache:
        data = self.data
        return Cache(data.cache_dir, data.cache, None if data.workers == "auto" else data.workers)

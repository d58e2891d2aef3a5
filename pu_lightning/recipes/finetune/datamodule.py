"""The LightningDataModule: from a source to the batches of each step, and of the held-out rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from pu_lightning.data.appearance import Appearance
from pu_lightning.data.augmentation import Strength, Views
from pu_lightning.data.cache import DEFAULT_CACHE_DIR, Cache
from pu_lightning.data.copies import distinct_training_rows
from pu_lightning.data.loader import Drawn, deal
from pu_lightning.data.parallel import in_threads, own_batches
from pu_lightning.data.sampling import Sampler, hold_out, rows_with_loss
from pu_lightning.data.sources.reading import read_for_training
from pu_lightning.data.sources.source import Choices
from pu_lightning.data.splits import TRAIN, Split
from pu_lightning.errors import UserError, require
from pu_lightning.model.classifier import Classifier
from pu_lightning.model.preprocessing import Preprocessing
from pu_lightning.recipes.defaults import LIGHT_BACKBONE, Auto, choose_batch_size, choose_preprocessing
from pu_lightning.recipes.finetune.batches import StoredBatch
from pu_lightning.recipes.finetune.module import PUModule
from pu_lightning.recipes.finetune.targets import Targets


@dataclass(frozen=True)
class Batches:
    """Has a length, or Lightning would fetch a batch ahead and miss the moment at which a teacher takes over."""

    length: int
    make: Callable[[], Iterator[StoredBatch]]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[StoredBatch]:
        return self.make()


class PUDataModule(LightningDataModule):
    """Holds out a tenth of the images, favours the labeled ones in each batch, and augments on the device.

    A batch follows from the seed and the step alone, so neither resuming nor more devices changes it.
    """

    def __init__(
        self,
        source: Any,
        *,
        labels: Any = None,
        unlabeled: Any = None,
        bands: list[int] | None = None,
        image_size: int | Auto = "auto",
        batch_size: int | Auto = "auto",
        augmentation: Strength = "strong",
        flip: bool = False,
        cache: str | Path | Cache = DEFAULT_CACHE_DIR,
        seed: int = 0,
        teacher: Classifier | None = None,
        teach_held_out: bool = False,
    ) -> None:
        """
        Args:
            source: Any images that `fit` takes. Only its training split is used.
            labels: A table of labels for an image folder, or a label for each row.
            unlabeled: A separate source, all of whose images join the pile.
            bands: Which one or three of an image's bands or pages to use, counting from 1.
            image_size: The side of the backbone's input. `auto` is the backbone's own, or that of small images.
            batch_size: Images per step, over all devices and accumulated passes.
            augmentation: `weak` shifts the images. `strong` also warps, recolours and cuts holes in them.
            flip: Mirror half of the images.
            cache: Where to keep the decoded images.
            seed: Decides what is held out, the order of the images and their augmentation.
            teacher: A finished classifier, whose beliefs are the targets from the first step.
            teach_held_out: Once the module's best network teaches, train on the held-out images too. Their loss
                then says nothing more.
        """
        super().__init__()
        self.cache = cache if isinstance(cache, Cache) else Cache(cache)
        if not isinstance(source, Split):
            source = read_for_training(source, Choices(labels, cache=self.cache), unlabeled)[TRAIN]
            source = source.take(distinct_training_rows(source, self.cache))
        self.split, self.classes, self.image_size, size = source, source.classes, image_size, len(source.labels)
        self.bands = bands
        is_auto = batch_size == "auto"
        self.batch_size = choose_batch_size(size, self._appearance.size, image_size) if is_auto else int(batch_size)
        self.steps_per_epoch = math.ceil(size / self.batch_size)
        self.augmentation, self.flip, self.seed = augmentation, flip, seed
        self.teacher, self.teach_held_out = teacher, teach_held_out
        self.allow_zero_length_dataloader_with_multiple_devices = True  # A rank may have nothing to predict.
        self.preprocessing: Preprocessing | None = None  # Unless it is set before, `setup` suits it to the backbone.
        self._module: PUModule | None = None

    def setup(self, stage: str) -> None:
        if self.trainer is None or not isinstance(module := self.trainer.lightning_module, PUModule):
            raise UserError("A PUDataModule suits its images to a PUModule's backbone. Pass both to `Trainer.fit`.")
        if module.classes != self.classes:
            raise UserError("The module's classes are not those of the images. Give it `datamodule.classes`.")
        if module is self._module:
            return
        self._module, labels, device = module, self.split.labels, self.trainer.strategy.root_device
        preprocessing = self.preprocessing or self._preprocessing_for(module)
        self.viewer = Views(preprocessing, self.augmentation, self.flip).to(device)
        self.loader = self.cache.open(TRAIN, self.split, preprocessing, device)
        pile_has_targets = bool(module.consistency or self.teacher)
        self.rows = rows_with_loss(self.loader.rows, labels, module.student.head, pile_has_targets)
        self.fitted, self.held_out = hold_out(self.rows, labels, len(self.classes), self.seed)
        self.taught_rows = self.rows if self.teach_held_out and not self.teacher else self.fitted.rows
        self._likelihood_sampler = Sampler.favouring_labels(self.fitted, labels, self.batch_size, self.seed)
        self._imitation_sampler = Sampler.uniform(self.taught_rows, labels, self.batch_size, self.seed)
        self.targets = self._targets_of(self.teacher, device) if self.teacher else None
        self.loader.store.move_to(device, self.loader.rows)

    def train_dataloader(self) -> Batches:
        assert self.trainer is not None
        return Batches(self.steps_per_epoch * self.trainer.accumulate_grad_batches, self._epoch)

    def val_dataloader(self) -> Batches:
        rows, weights = self.held_out
        # DDP needs every rank to take a step, so one without rows gets a row of no weight.
        return self._unaugmented(self._own_batches(rows), weights) or self._unaugmented([rows[:1]], 0 * weights)

    def predict_dataloader(self) -> Batches:
        """The images of `ids()`, in order."""
        return self._unaugmented(self._own_batches(self.loader.rows), np.ones(len(self.classes) + 1))

    def ids(self) -> list[str]:
        """Of the readable images."""
        return self.split.images.ids(self.loader.rows)

    def _epoch(self) -> Iterator[StoredBatch]:
        module = self._module
        assert module is not None
        end = module.global_step + self.steps_per_epoch
        # First fit the likelihood, without the held-out rows.
        if self.targets is None and module.teacher is None:
            for batch in self._drawn(self._likelihood_sampler, end):
                yield batch
                if module.teacher is not None:
                    break
        # Then imitate the teacher.
        if self.targets is None and module.teacher is not None:
            network, precision = module.teacher.eval(), str(module.trainer.precision)
            teacher = Classifier(network, self.classes, self.viewer.preprocessing, "the teacher", {}, precision)
            self.targets = Targets(teacher, self.loader, self.taught_rows)
        yield from self._drawn(self._imitation_sampler, end)

    def _drawn(self, sampler: Sampler, end: int) -> Iterator[StoredBatch]:
        assert self.trainer is not None
        parts = deal(sampler, range(self.trainer.global_step, end), self.trainer.accumulate_grad_batches, self.seed)
        return in_threads(self._load_drawn, parts, self.loader.threads)

    def _load_drawn(self, part: Drawn) -> StoredBatch:
        return self._load(part.rows, part.weights, torch.from_numpy(part.draws).float())

    def _unaugmented(self, batches: list[np.ndarray], weight_by_outcome: np.ndarray) -> Batches:
        def load(rows: np.ndarray) -> StoredBatch:
            return self._load(rows, weight_by_outcome[self.split.labels[rows]], draws=None)

        return Batches(len(batches), partial(in_threads, load, batches, self.loader.threads))

    def _load(self, rows: np.ndarray, weights: np.ndarray, draws: torch.Tensor | None) -> StoredBatch:
        _, images, labels = self.loader.load(rows)
        row_weights = torch.from_numpy(weights).float()
        return StoredBatch(images, labels, row_weights, torch.from_numpy(rows), draws, self.viewer, self.targets)

    def _own_batches(self, rows: np.ndarray) -> list[np.ndarray]:
        size, cpu_chunk = self.loader.rows_per_batch, self.viewer.preprocessing.rows_per_cpu_chunk
        return own_batches(rows, min(size, cpu_chunk) if self.loader.device.type == "cpu" else size)

    @cached_property
    def _appearance(self) -> Appearance:
        appearance = Appearance.of(self.split, self.bands)
        require(not appearance.embedding_width, "Embeddings need no decoding. Give the module a plain DataLoader.")
        return appearance

    def _preprocessing_for(self, module: PUModule) -> Preprocessing:
        """A module of the user's own gets ImageNet's customs."""
        backbone = module.timm_name or LIGHT_BACKBONE
        size = module.backbone_args.get("img_size", "auto") if self.image_size == "auto" else self.image_size
        return choose_preprocessing(backbone, module.backbone_args, module.pretrained, size, self._appearance)

    def _targets_of(self, teacher: Classifier, device: torch.device) -> Targets:
        """The teacher sees the images in its own way. Its features are stored, as a frozen run's already are."""
        loader = self.cache.open(TRAIN, self.split, teacher.preprocessing, device, embedder=teacher.to(device))
        targets = Targets(teacher, loader, self.taught_rows)
        teacher.to("cpu")  # The device's memory is the student's now.
        return targets

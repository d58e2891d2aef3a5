"""The eyes of a simulated labeler who picks images by their looks."""

import numpy as np

from pu_lightning.data.appearance import Appearance
from pu_lightning.data.cache import Cache
from pu_lightning.data.splits import Split
from pu_lightning.heads import StandardSoftmax
from pu_lightning.model.backbones import EMBEDDINGS, PIXELS
from pu_lightning.model.classifier import Classifier, best_device
from pu_lightning.recipes.defaults import DEFAULT_BACKBONE, DINOV2_SIZES, SMALLEST_FOR_WEIGHTS, choose_preprocessing
from pu_lightning.recipes.frozen.judges import embed_rows


def look_at(cache: Cache, bands: list[int] | None, split: Split) -> np.ndarray:
    """Features that depend on the images alone, so that runs with any model get the same labels."""
    images = Appearance.of(split, bands)
    pretrained = not images.embedding_width and images.size >= SMALLEST_FOR_WEIGHTS
    backbone = DEFAULT_BACKBONE if pretrained else EMBEDDINGS if images.embedding_width else PIXELS
    preprocessing = choose_preprocessing(backbone, {}, pretrained, "auto", images, affordable_size=DINOV2_SIZES[0])
    head = StandardSoftmax(len(split.classes), garbage=False)
    embedder = Classifier.create(head, split.classes, preprocessing, backbone, {}, pretrained).to(best_device())
    loader = cache.open_sample(split, preprocessing, embedder.device, embedder)
    features = np.zeros((len(split.labels), embedder.feature_width), np.float32)
    features[loader.rows] = embed_rows(embedder, loader, loader.rows).cpu().numpy()
    return features

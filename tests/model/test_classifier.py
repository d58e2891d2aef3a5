import json
import shutil
from dataclasses import replace

import pytest
import torch

from pu_lightning.errors import UserError
from pu_lightning.heads import ModifiedSoftmax
from pu_lightning.model.classifier import Classifier


def edited_copy(run_dir, target, **changes):
    description = shutil.copytree(run_dir / "model", target / "copy") / "model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | changes))
    return description.parent


def test_saving_and_loading_keeps_every_weight(finished_run, tmp_path):
    original = Classifier.load(finished_run)
    original.save(tmp_path)
    loaded = Classifier.load(tmp_path)
    assert isinstance(loaded.head, ModifiedSoftmax)
    assert (loaded.classes, loaded.preprocessing) == (original.classes, original.preprocessing)
    torch.testing.assert_close(loaded.network.state_dict(), original.network.state_dict(), atol=0, rtol=0)


def test_a_model_predicts_without_importing_its_head(finished_run, tmp_path):
    copy = edited_copy(finished_run, tmp_path, head={"name": "os.system", "options": {}})
    images = torch.randint(256, (3, 8, 8, 1), dtype=torch.uint8)
    assert torch.equal(Classifier.load(copy).infer(images), Classifier.load(finished_run).infer(images))


def test_a_newer_format_is_refused(finished_run, tmp_path):
    with pytest.raises(UserError, match="newer release"):
        Classifier.load(edited_copy(finished_run, tmp_path, format_version=999))


def test_damaged_weights_are_named(finished_run, tmp_path):
    weights = edited_copy(finished_run, tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(UserError, match=r"model\.safetensors is damaged"):
        Classifier.load(weights.parent)


@pytest.mark.parametrize("key", ["head", "classes", "preprocessing", "backbone", "garbage_is_empty"])
def test_a_description_that_lacks_a_key_is_named(finished_run, tmp_path, key):
    description = edited_copy(finished_run, tmp_path) / "model.json"
    description.write_text(json.dumps({k: v for k, v in json.loads(description.read_text()).items() if k != key}))
    with pytest.raises(UserError, match=rf"model\.json is damaged \(it lacks '{key}'"):
        Classifier.load(description.parent)


@pytest.mark.parametrize(
    ("precision", "cpu_has_bf16", "is_rounded"),
    [("bf16-mixed", True, True), ("bf16-mixed", False, False), ("16-mixed", True, False), ("32-true", True, False)],
)
def test_a_model_keeps_its_precision_where_that_is_fast(
    finished_run, tmp_path, monkeypatch, precision, cpu_has_bf16, is_rounded
):
    monkeypatch.setattr("pu_lightning.model.precision.has_bf16", lambda _: cpu_has_bf16)
    classifier = Classifier.load(edited_copy(finished_run, tmp_path, precision=precision))
    exact, images = replace(classifier, precision="32-true"), torch.randint(256, (3, 8, 8, 1), dtype=torch.uint8)
    assert torch.equal(classifier.embed(images), exact.embed(images)) != is_rounded
    assert (classifier.features_fingerprint() == exact.features_fingerprint()) != is_rounded


def test_a_batch_that_overflows_fp16_is_done_again_in_fp32(finished_run, monkeypatch):
    classifier, images = Classifier.load(finished_run), torch.randint(256, (3, 8, 8, 1), dtype=torch.uint8)
    classifier.network.backbone[0].weight.data *= 1e6
    expected = replace(classifier, precision="32-true").embed(images)
    monkeypatch.setattr("pu_lightning.model.classifier.number_format", lambda *_: torch.float16)
    assert not classifier._features(images, torch.float16).isfinite().all()
    assert torch.equal(classifier.embed(images), expected)

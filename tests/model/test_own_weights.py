import json
import shutil

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch

from pu_lightning import PUModule, cli
from pu_lightning.model.backbones import create_backbone
from pu_lightning.model.classifier import Classifier
from tests.helpers import error_of, fit_args, probabilities, run_fit, write_pets

MEAN, STD = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]
FROZEN = ["--model.frozen", "true", "--data.image_size", "32"]


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(1)
    return timm.create_model("test_vit", num_classes=7)


def as_folder(model, folder):
    folder.mkdir(parents=True)
    safetensors.torch.save_model(model, folder / "model.safetensors")
    config = {"architecture": "test_vit", "num_classes": 7, "pretrained_cfg": {"mean": MEAN, "std": STD}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def with_classifier(model, root):
    torch.save(model.state_dict(), root / "w.pth")
    return ["--model.backbone", "test_vit", "--model.weights", root / "w.pth"]


def without_classifier(model, root):
    safetensors.torch.save_file(
        {k: v for k, v in model.state_dict().items() if "head" not in k}, root / "w.safetensors"
    )
    return ["--model.backbone", "test_vit", "--model.weights", root / "w.safetensors"]


def from_lightning(model, root):
    torch.save({"epoch": 3, "state_dict": {f"net.{k}": v for k, v in model.state_dict().items()}}, root / "w.ckpt")
    return ["--model.backbone", "test_vit", "--model.weights", root / "w.ckpt"]


def folder(model, root):
    return ["--model.weights", as_folder(model, root / "mine")]


def local_dir(model, root):
    return ["--model.backbone", f"local-dir:{as_folder(model, root / 'mine')}"]


def hub_cache(model, root):
    as_folder(model, root / "models--me--mine/snapshots" / ("0" * 40))
    (root / "models--me--mine/refs").mkdir()
    (root / "models--me--mine/refs/main").write_text("0" * 40)
    return ["--model.weights", "hf-hub:me/mine"]


@pytest.mark.parametrize("save", [with_classifier, without_classifier, from_lightning, folder, local_dir, hub_cache])
def test_the_weights_are_used_and_the_model_then_stands_alone(tmp_path, monkeypatch, trained, save):
    """The tests run without a network."""
    (root := tmp_path / "weights").mkdir()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(root))
    source, run_dir = write_pets(tmp_path / "pets"), tmp_path / "run"
    run_fit(run_dir, *save(trained, root), source=source, model=FROZEN)
    assert cli.main(["fit", "--config", str(run_dir / "config.yaml"), "--run_dir", str(tmp_path / "again")]) == 0
    shutil.rmtree(root)

    classifier = Classifier.load(run_dir)
    assert torch.equal(classifier.network.backbone.blocks[1].mlp.fc1.weight, trained.blocks[1].mlp.fc1.weight)
    has_config = save in (folder, local_dir, hub_cache)
    assert ((classifier.preprocessing.mean, classifier.preprocessing.std) == (MEAN, STD)) == has_config
    assert str(root) not in (run_dir / "model/model.json").read_text()
    assert cli.main(["predict", str(run_dir), str(source), "--output", str(tmp_path / "out.csv")]) == 0
    assert probabilities(tmp_path / "out.csv") == pytest.approx(
        probabilities(tmp_path / "again/predictions.csv"), abs=1e-5
    )


def test_they_can_be_fine_tuned_by_fit_and_by_the_module(tmp_path, trained):
    options = [*folder(trained, tmp_path), "--data.image_size", "32", "--data.batch_size", "8"]
    run_fit(tmp_path / "run", *options, source=write_pets(tmp_path / "pets"), model=[], steps=2)
    backbones = [Classifier.load(tmp_path / "run").network, PUModule(["a"], f"local-dir:{tmp_path}/mine").student]
    for network in backbones:
        torch.testing.assert_close(
            network.backbone.patch_embed.proj.weight, trained.patch_embed.proj.weight, atol=1e-3, rtol=0
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model.backbone", "test_resnet"], "not those of this backbone"),
        (["--model.backbone", "test_vit3"], "not those of this backbone"),
        (["--model.backbone_args", '{"depth": 3}'], "they also have blocks.3."),
        (["--model.backbone", "weights/mine.pth"], "Give it as --model.weights"),
        (["--model.backbone", "auto"], "Name its timm architecture"),
        (["--model.pretrained", "false"], "would not be used"),
        (["--model.weights", "gone.pth"], "no weights at"),
        (["--model.weights", __file__], "Save a plain state_dict"),
        (["--model.weights", "hf-hub:no/such"], "Cannot fetch no/such"),
    ],
)
def test_weights_that_do_not_fit_are_never_ignored(tmp_path, capsys, trained, options, message):
    args = fit_args(tmp_path / "run", *with_classifier(trained, tmp_path), *options, model=FROZEN)
    assert message in error_of(args, capsys)


def test_published_weights_that_were_fetched_load_without_the_hub(tmp_path, monkeypatch):
    repository = tmp_path / "models--timm--test_vit.r160_in1k"
    (repository / "snapshots/abc").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    published = timm.create_model("test_vit").state_dict()
    safetensors.torch.save_file(published, repository / "snapshots/abc/model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("timm.models._hub.hf_hub_download", None)
    backbone = create_backbone("test_vit", {"img_size": 32}, pretrained=True)
    assert torch.equal(backbone.blocks[0].attn.qkv.weight, published["blocks.0.attn.qkv.weight"])

import pytest
import yaml

from pu_lightning.run.config import Config
from tests.helpers import QUICKSTART, ROOT, error_of, fit_args


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/**/*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_config_parses(path):
    written = yaml.safe_load(path.read_text())
    parsed = Config.parse(["--data.source", "digits", "--config", str(path)]).as_dict()
    assert all(written[section].keys() <= parsed[section].keys() for section in written)


def test_a_config_saved_on_windows(tmp_path):
    (tmp_path / "run.yaml").write_bytes("\ufeffdata:\r\n  source: digits\r\nmodel:\r\n  lr: 1e-3\r\n".encode())
    assert Config.parse(["--config", str(tmp_path / "run.yaml")]).settings.model.lr == 0.001


def test_the_default_directory_follows_the_experiment_and_not_the_machine():
    default, more_workers, other_seed = (
        Config.parse([*QUICKSTART, *args]).run.path for args in ([], ["--data.workers=7"], ["--seed_everything=7"])
    )
    assert default == more_workers != other_seed
    assert default.name == "digits-bbb857"  # Adding an option must not change it, or a command would lose its run.
    assert Config.parse([*QUICKSTART, "--model.flip=false", "--model.head=ModifiedSoftmax"]).run.path == default
    assert Config.parse([*QUICKSTART, "--model.head.floor=false"]).run.path != default


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--model.bakbone", "x"], "no option 'model.bakbone'. The nearest are: model.backbone"),
        (["--model.head.flor", "true"], "no option 'model.head.flor'. The nearest are: model.head.floor"),
        (["--model.head", "Modifed"], "no head 'Modifed'. The nearest are: ModifiedSoftmax"),
        (["--model.backbone", "resnet81"], "no backbone 'resnet81'. The nearest are: resnet"),
        (["--model.backbone", "resnet18.a9"], "no weights 'resnet18.a9'"),
        (["--model.backbone", "resnet18", "--model.pretrained", "false"], "--model.backbone_args"),
        (["--model.backbone", "small_convnet", "--model.pretrained", "true"], "no pretrained weights"),
        (["--model.backbone", "pixels", "--data.image_size", "224"], "takes up to 48 px"),
        (["--model.lr", "fast"], "model.lr cannot be fast. Give float or 'auto'"),
        (["--data.simulate.picking", "best"], "data.simulate.picking cannot be best. Give 'random', 'clear', "),
        (["--model.lr", "-1"], "model.lr must be above 0"),
        (["--model.head", "SmoothedSoftmax", "--model.head.smoothing", "2"], "smoothing must be"),
        (["--trainer.max_steps", "0"], "at least 1"),
        (["--trainer.callbacks", '[{"class_path": "gone.Callback"}]'], "No module named 'gone'"),
        (["--trainer.devices", "0"], "devices"),
        (["--seed_everything", "true"], "seed_everything"),
        (["--config", "missing.yaml"], "does not exist"),
        (["--data.source", "/no/such/folder"], "does not exist"),
        (["--data.source", "no/such-dataset"], "If it is a hub id"),
    ],
)
def test_bad_options_get_a_cause_and_a_fix(tmp_path, capsys, args, message):
    assert message in error_of(fit_args(tmp_path / "run", *args), capsys)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"data:\n  sourc: digits\n", "The nearest are: data.source"),
        (b"data:\n  source: digits\n x: [\n", "line 3"),
        (b"- a list\n", "config"),
        ("data: {source: digits}".encode("utf-16"), "UTF-8"),
        (b"#" * 1_000_001, "1 MB limit"),
        (b"a: &a [1]\nb: [" + b"*a, " * 30 + b"]", "YAML aliases"),
        (b"model: {lr: 1}", "no data source"),
        (b"# format 999\ndata: {source: digits}", "newer release"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_get_a_cause_and_a_fix(tmp_path, capsys, content, message):
    (tmp_path / "run.yaml").write_bytes(content)
    assert message in error_of(["fit", "--config", tmp_path / "run.yaml"], capsys)

import threading

import pytest
import wandb
from wandb.errors.util import ProtobufErrorHandler

from pu_lightning.results.curves import STEP, read_metrics
from pu_lightning.run import wandb_log
from pu_lightning.run.log import RunLog
from pu_lightning.run.wandb_log import resolve_mode
from tests import wandb_records
from tests.helpers import interrupt, run_fit


def test_an_offline_run_holds_the_config_and_every_logged_value(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    summary = run_fit(tmp_path, "--trainer.log_every_n_steps", "5", steps=20)
    (file,) = wandb_records.attempts(tmp_path)
    logged = {}
    for row in wandb_records.history(file)[:-1]:  # The last has the tables.
        values = {name: value for name, value in row.items() if not name.startswith("_")}
        logged.setdefault(values.pop(STEP), {}).update(values)
    assert logged == read_metrics(tmp_path / "metrics.csv")
    assert [step for step, row in logged.items() if "train/loss" in row] == [5, 10, 15, 20]
    assert {"held_out/loss", "head_label_frequency/two"} <= logged[14].keys()
    assert logged[20]["label_frequency/two"] == summary["label_frequency"]["two"]
    assert logged[20]["test/accuracy"] == summary["metrics"]["test/accuracy"]
    assert wandb_records.as_dict(wandb_records.run_record(file).config.update)["model"]["backbone"] == "small_convnet"
    assert not list(tmp_path.rglob("*.png"))
    assert "model" not in wandb_records.artifact_types(file)


def test_images_and_the_model_are_logged_on_request(tmp_path):
    run_fit(tmp_path, "--wandb.mode", "offline", "--wandb.images", "true", "--wandb.model", "true")
    assert "model" in wandb_records.artifact_types(wandb_records.attempts(tmp_path)[0])
    assert list(tmp_path.rglob("augmented_batch*.png"))


@pytest.fixture
def fresh_wandb(tmp_path, monkeypatch):
    """As in a new process, whose user has set nothing. W&B reads its settings once."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
    wandb.teardown()
    yield
    wandb.teardown()


@pytest.mark.parametrize(
    ("logged_in_at", "setting", "expected"),
    [
        (None, "", "offline"),
        ("api.wandb.ai", "", "online"),
        ("api.wandb.ai", "mode = offline", "offline"),  # As `wandb offline` leaves it.
        ("api.wandb.ai", "mode = disabled", "disabled"),
        ("wandb.invalid", "base_url = https://wandb.invalid", "online"),  # As `wandb login --host` does.
        ("api.wandb.ai", "base_url = https://wandb.invalid", "offline"),
    ],
)
def test_auto_follows_wandbs_own_settings(tmp_path, fresh_wandb, logged_in_at, setting, expected):
    """This only asks for the mode, and starts no run."""
    (tmp_path / "config").mkdir()
    (tmp_path / "config/settings").write_text(f"[default]\n{setting}\n")
    if logged_in_at:
        (tmp_path / "netrc").write_text(f"machine {logged_in_at} login user password {'0' * 40}\n")
    assert resolve_mode() == expected


def test_a_key_does_not_override_the_variable(monkeypatch, fresh_wandb):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert resolve_mode() == "offline"


@pytest.mark.parametrize("has_own_run", [False, True])
def test_a_failed_start_goes_on_offline_and_spares_the_callers_run(tmp_path, monkeypatch, fresh_wandb, has_own_run):
    """The first start is offline too, and fails where an unreachable server would: once the id has been taken."""
    own, init = None, wandb.init
    if has_own_run:
        own = init(mode="offline", dir=tmp_path, settings=wandb.Settings(console="off"))

    def unreachable(mode, **options):
        with monkeypatch.context() as patch:
            if mode == "online":
                patch.setattr(ProtobufErrorHandler, "to_exception", lambda _: wandb.errors.CommError("no route"))
            return init(mode="offline", **options)

    monkeypatch.setattr(wandb, "init", unreachable)
    monkeypatch.setattr(wandb_log, "resolve_mode", lambda _: "online")
    run_fit(tmp_path / "run")
    assert any(
        "test/accuracy" in row
        for file in wandb_records.attempts(tmp_path / "run")
        for row in wandb_records.history(file)
    )
    if own:
        own.log({"still": 1})
        assert wandb.run is own


def test_offline_attempts_are_marked_to_be_joined(tmp_path):
    interrupt(tmp_path, 2, "--wandb.mode", "offline")
    run_fit(tmp_path, "--wandb.mode", "offline")
    first, second = map(wandb_records.run_record, wandb_records.attempts(tmp_path))
    assert first.run_id == second.run_id
    assert second.resume


def test_a_server_that_never_answers_does_not_hold_up_a_requeue(tmp_path, monkeypatch, fresh_wandb):
    answered, limits = threading.Event(), []
    monkeypatch.setattr(wandb_log, "_HURRIED_SECONDS", 0.1)
    monkeypatch.setattr(
        wandb.Run, "finish", lambda run, **_: (limits.append(run.settings.finish_timeout), answered.wait())
    )
    interrupt(tmp_path / "run", 2, "--wandb.mode", "offline")
    answered.set()
    assert limits == [300]


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log"])
def test_a_failure_of_wandb_does_not_end_training(tmp_path, monkeypatch, capsys, broken):
    monkeypatch.setattr(broken, lambda *_, **__: 1 / 0)
    assert run_fit(tmp_path, "--wandb.mode", "offline")["metrics"]
    assert capsys.readouterr().out.count("W&B failed") == 1


def test_resumed_curves_drop_the_steps_that_are_done_again(tmp_path):
    for resuming, steps in [(False, [10, 20, 30]), (True, [20])]:
        log = RunLog(tmp_path / "metrics.csv", resuming)
        for step in steps:
            log.log({"resumed": float(resuming)}, step)
        log.flush()
    assert read_metrics(tmp_path / "metrics.csv") == {10: {"resumed": 0}, 20: {"resumed": 1}}

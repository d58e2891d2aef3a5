import numpy as np
import pytest
import torch

from pu_lightning.data.cache import Cache
from pu_lightning.heads import ModifiedSoftmax, StandardSoftmax
from pu_lightning.run.config import Config
from tests.helpers import FROZEN, QUICKSTART, TINY, read_csv, run_fit

NOISE = ["--data.simulate.wrong_labels", "0.05", "--data.simulate.labels_on_garbage", "0.05"]


@pytest.mark.parametrize(
    "model",
    [FROZEN, TINY, [*TINY, "--model.head.floor", "false"]],
    ids=["frozen", "fine-tuned", "no floor"],
)
def test_wrong_labels_come_first_with_their_true_class(tmp_path, model):
    summary = run_fit(tmp_path, *NOISE, model=model, steps=400)
    truth = np.array(summary["classes"])[
        Config.parse([*QUICKSTART, *NOISE]).settings.read_data(Cache())[1].training_classes
    ]
    rows = read_csv(tmp_path / "suspects.csv")
    assert len(rows) == 202
    assert [float(row["p_wrong"]) for row in rows] == sorted((float(row["p_wrong"]) for row in rows), reverse=True)
    assert all(row["suggested_label"] != row["given_label"] for row in rows)
    found = [row for row in rows[:20] if row["given_label"] != truth[int(row["id"])]]
    assert len(found) >= 14
    assert np.mean([row["suggested_label"] == truth[int(row["id"])] for row in found]) >= 0.6
    assert "(other)" in {row["suggested_label"] for row in found}


def test_a_rarely_labeled_class_is_not_singled_out(tmp_path):
    frequencies = ["--data.simulate.label_frequency", "{zero: 0.8, one: 0.8, two: 0.8, three: 0.1}"]
    run_fit(tmp_path, *NOISE, *frequencies, "--model.backbone_args", '{"width": 8}', model=FROZEN, steps=300)
    truth = Config.parse([*QUICKSTART, *NOISE, *frequencies]).settings.read_data(Cache())[1].training_classes
    accused = [row for row in read_csv(tmp_path / "suspects.csv")[:30] if row["given_label"] == "three"]
    assert sum(truth[int(row["id"])] == 3 for row in accused) <= 2


class MostlyWrong(StandardSoftmax):
    """A head of the user's own, whose floor is so high that a label says next to nothing."""

    def log_table(self, labels):
        return torch.where(self._is_class(labels), 0.21, 0.2).log()


@pytest.mark.parametrize("model", [FROZEN, TINY])
def test_a_new_head_with_a_floor_judges_the_labels_itself(tmp_path, model):
    head = ["--model.head", "tests.results.test_suspects.MostlyWrong"]
    own, floorless = (
        run_fit(tmp_path / name, *args, model=model, steps=100)["wrong_labels"]
        for name, args in [("own", head), ("floorless", ["--model.head", "StandardSoftmax"])]
    )
    assert own > 3 * floorless  # That one is judged through the default floor, and these labels are right.


def test_a_floor_is_known_by_its_table():
    heads = [ModifiedSoftmax(1, True), MostlyWrong(3, True), ModifiedSoftmax(3, True, False), StandardSoftmax(3, True)]
    assert [head.has_floor for head in heads] == [True, True, False, False]

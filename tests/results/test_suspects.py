import numpy as np
import pytest

from pu_lightning.training.config import Config
from tests.helpers import QUICKSTART, TINY, read_csv, run_fit

NOISE = ["--data.simulate.wrong_labels", "0.05", "--data.simulate.labels_on_garbage", "0.05"]


@pytest.mark.parametrize(
    "model",
    [["--model.frozen", "true", "--model.backbone", "small_convnet"], TINY, [*TINY, "--model.head.floor", "false"]],
    ids=["frozen", "fine-tuned", "no floor"],
)
def test_wrong_labels_come_first_with_their_true_class(tmp_path, model):
    summary = run_fit(tmp_path, *NOISE, model=model, steps=400)
    truth = np.array(summary["classes"])[Config([*QUICKSTART, *NOISE]).build_data().truth]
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
    run_fit(tmp_path, *NOISE, *frequencies, "--model.frozen", "true", "--model.backbone", "small_convnet", steps=300)
    truth = Config([*QUICKSTART, *NOISE, *frequencies]).build_data().truth
    accused = [row for row in read_csv(tmp_path / "suspects.csv")[:30] if row["given_label"] == "three"]
    assert sum(truth[int(row["id"])] == 3 for row in accused) <= 2

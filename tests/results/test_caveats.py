import numpy as np
import pytest

from pu_lightning.results.caveats import caveats


@pytest.mark.parametrize(
    ("labels", "frequency", "spread", "expected"),
    [
        (50, 0.3, 0.01, ""),
        (5, 0.3, 0.01, "Under 20 labels for dog:"),
        (50, 0.97, 0.01, "of dog is near its bound of 1"),
        (50, 1e-5, 0.01, "of dog is near its bound of 0"),
        (50, 0.3, 0.2, "folds disagree about the count of dog:"),
    ],
)
def test_each_caveat_names_its_cause_and_class(labels, frequency, spread, expected):
    summary = {
        "classes": ["cat", "dog", "(other)"],
        "labels": {"cat": 50, "dog": labels},
        "label_frequency": {"cat": 0.3, "dog": frequency},
        **dict.fromkeys(["audit", "hand_picking", "intervals_rest_on"]),
    }
    said = list(caveats(summary, has_pile=True, fold_spread=np.array([0, spread]), garbage_is_empty=False))
    assert len(said) == bool(expected)
    assert expected in "".join(said)

import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from pu_lightning import cli
from tests.helpers import read_csv, run_fit, write_pets


@pytest.mark.parametrize(
    "model", [["--model.backbone", "test_vit"], ["--model.backbone", "test_resnet", "--model.frozen", "true"]]
)
def test_onnx_matches_predict(tmp_path, model):
    source = write_pets(tmp_path / "pets", size=(90, 70))
    options = ["--model.pretrained", "false", "--data.image_size", "64", "--trainer.precision", "32"]  # As ONNX has it.
    run_fit(tmp_path / "run", *options, source=source, model=model, steps=20)
    assert cli.main(["export", str(tmp_path / "run")]) == 0
    assert cli.main(["predict", str(tmp_path / "run"), str(source), "--output", str(tmp_path / "out.csv")]) == 0

    session, rows = onnxruntime.InferenceSession(tmp_path / "run/model.onnx"), read_csv(tmp_path / "out.csv")
    facts = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    size, resample = facts["preprocessing"]["stored_size"], facts["preprocessing"]["interpolation"].upper()
    assert facts["preprocessing"]["squash"]
    images = [Image.open(source / row["id"]).resize((size, size), Image.Resampling[resample]) for row in rows]
    (probabilities,) = session.run(None, {"images": np.stack(images)})
    expected = [[float(row[f"p_{name}"]) for name in facts["classes"]] for row in rows]
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)
    assert b"site-packages" not in (tmp_path / "run/model.onnx").read_bytes()

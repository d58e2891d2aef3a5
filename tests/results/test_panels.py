import json
import re

import wandb_workspaces.reports.v2 as panels

import pu_lightning
from pu_lightning.results.panels import workspace
from tests import wandb_records
from tests.faults import TWO_PHASES
from tests.helpers import error_of, fill_in, run_fit, write_images


def logged_by(run_dir):
    (file,) = wandb_records.attempts(run_dir)
    return {name for row in wandb_records.history(file) for name in row}, wandb_records.run_record(file)


def table_of(run_dir, name):
    return json.loads(next(run_dir.glob(f"wandb/offline-run-*/files/media/table/{name}_*.json")).read_text())


def test_every_panel_shows_something_that_a_run_logs(tmp_path):
    options = ["--wandb.mode", "offline", "--model.consistency", "1", "--trainer.log_every_n_steps", "10"]
    options += ["--data.simulate.wrong_labels", "0.3"]  # Or there would be no mix-ups to list.
    run_fit(tmp_path / "first", *options[2:])
    review = pu_lightning.review(tmp_path / "first", tmp_path / "answers.csv", audit=20, next=0, suspects=0)
    run_fit(tmp_path, *options, *TWO_PHASES, "--data.answers", fill_in(review.table, lambda _: "(other)"), steps=40)
    names, record = logged_by(tmp_path)
    assert {"in_the_pile/zero", "in_the_pile/(other)"} <= names
    view = workspace("team", "project")
    assert view._to_model()
    for panel in (panel for section in view.sections for panel in section.panels):
        match panel:
            case panels.LinePlot():
                assert {panel.x, *panel.y} <= names
                assert panel.y or any(re.match(panel.metric_regex, name) for name in names)
            case panels.BarPlot():
                assert set(panel.metrics) <= names
                assert not panel.groupby or panel.groupby.name in wandb_records.as_dict(record.config.update)
            case panels.CustomChart():
                columns = table_of(tmp_path, panel.query["summaryTable"]["tableKey"])["columns"]
                assert set(panel.chart_fields.values()) <= set(columns)
            case _:
                assert table_of(tmp_path, panel.table_name)["data"]


def test_many_classes_stay_readable(tmp_path):
    paths = [f"{name}/{index}.png" for name in [*range(150), "unlabeled"] for index in range(2)]
    run_fit(tmp_path / "run", "--wandb.mode", "offline", source=write_images(tmp_path / "images", *paths))
    names, _ = logged_by(tmp_path / "run")
    assert sum(name.startswith("label_frequency/") for name in names) == 50
    assert len(table_of(tmp_path / "run", "counts")["data"]) == 151
    assert len(table_of(tmp_path / "run", "confusion_table")["data"]) == 20 * 20


def test_the_dashboard_needs_an_account(capsys):
    assert "wandb login" in error_of(["dashboard", "--entity", "team"], capsys)

"""The look of the questions' figures and tables."""

from pathlib import Path

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

FOLDER = Path("docs/figures")
sns.set_theme(style="whitegrid", palette="colorblind")
_BLUE, _ORANGE, _GREEN, _RED, _PINK, _, _, _GREY, *_ = sns.color_palette()
COLOURS = {
    **dict.fromkeys(["standard", "labeled only"], _RED),
    **dict.fromkeys(["smoothed", "Elkan-Noto"], _PINK),
    **dict.fromkeys(["Jaskie's modified", "floor, with the teacher"], "black"),
    "modified": _GREEN,
    "floor": _BLUE,
    "FixMatch": _ORANGE,
    "all labels": _GREY,
}


def lines(results: pd.DataFrame, x: str, y: list[str], hue: str, col: str, **options: object) -> sns.FacetGrid:
    """A row of panels for each measure in `y`, with the mean and the deviation over the seeds."""
    long = results.melt([x, hue, col], y, var_name="measure").dropna()
    options = {"marker": "o", "height": 2.5, "aspect": 1.2, "facet_kws": {"sharey": "row", "sharex": "col"}} | options
    grid = sns.relplot(
        long, kind="line", x=x, y="value", hue=hue, col=col, row="measure", errorbar="sd", palette=COLOURS, **options
    )
    return titled(grid)


def titled(grid: sns.FacetGrid) -> sns.FacetGrid:
    grid.set_titles("")
    for axes, title in zip(grid.axes[0], grid.col_names, strict=True):
        axes.set_title(title)
    for axes, measure in zip(grid.axes[:, 0], grid.row_names, strict=True):
        axes.set_ylabel(measure)
    return grid


def save(figure: Figure, name: str) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    figure.savefig(FOLDER / f"{name}.png", dpi=80, bbox_inches="tight")


def print_table(results: pd.DataFrame, by: list[str], columns: list[str], digits: int = 1) -> None:
    def cell(values: pd.Series) -> str:
        spread = f" ± {values.std():.{digits}f}" if values.count() > 1 else ""
        return f"{values.mean():.{digits}f}{spread}" if values.count() else ""

    print(results.groupby(by, sort=False)[columns].agg(cell).to_string(), end="\n\n")

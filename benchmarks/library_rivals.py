"""What scikit-learn and cleanlab make of the same features."""

from pathlib import Path

import numpy as np
from cleanlab.classification import CleanLearning
from cleanlab.outlier import OutOfDistribution
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import kneighbors_graph

from benchmarks.fitted import Problem
from benchmarks.rivals import Answer, with_garbage
from pu_lightning.data.splits import TEST, TRAIN
from pu_lightning.heads import UNLABELED
from pu_lightning.model.neck import Projection


def libraries(args: list[str], _directory: Path) -> dict[str, Answer]:
    data = Problem(args)
    embedder, labels = data.embedder(), data.train.labels
    features = data.features(embedder, TRAIN)
    projection = Projection(features.shape[1], min(features.shape[1], 384)).to(features.device)
    projection.fit(features)
    points, test = (projection(each).cpu().numpy() for each in (features, data.features(embedder, TEST)))
    is_labeled = labels != UNLABELED
    labeled, given, pile = points[is_labeled], labels[is_labeled], points[~is_labeled]

    def answer(predict, p_wrong: np.ndarray | None = None) -> Answer:
        if len(pile):
            return Answer(predict(test), predict(pile).sum(axis=0))
        return Answer(predict(test), p_wrong=p_wrong.astype(float))

    regression, out_of_fold = _tuned(labeled, given)
    answers = {
        "logistic regression": answer(regression.fit(labeled, given).predict_proba, out_of_fold.argmax(1) != given)
    }
    if len(pile) and not data.has_garbage:
        spread = LogisticRegression(max_iter=200).fit(points, _spread(points[:, -128:], labels))
        answers["label spreading"] = answer(spread.predict_proba)

    cleaner = CleanLearning(regression, seed=0, find_label_issues_kwargs={"n_jobs": 1})
    cleaner.fit(labeled, given, pred_probs=out_of_fold)
    predict = cleaner.predict_proba
    if data.has_garbage:
        outliers = OutOfDistribution()
        threshold = np.percentile(outliers.fit_score(features=labeled, verbose=False), 5)

        def predict(points: np.ndarray) -> np.ndarray:
            return with_garbage(cleaner.predict_proba(points) * (outliers.score(features=points) >= threshold)[:, None])

    return answers | {"cleanlab": answer(predict, cleaner.get_label_issues()["is_label_issue"].to_numpy())}


def _tuned(points: np.ndarray, labels: np.ndarray) -> tuple[LogisticRegression, np.ndarray]:
    """The penalty with the best cross-validated log loss, and its out-of-fold probabilities."""
    folds = StratifiedKFold(int(np.clip(np.bincount(labels).min(), 2, 5)), shuffle=True, random_state=0)
    tried = [LogisticRegression(C=c, max_iter=200) for c in (0.03, 0.1, 0.3, 1, 3, 10, 30)]
    results = [(model, cross_val_predict(model, points, labels, cv=folds, method="predict_proba")) for model in tried]
    return min(results, key=lambda result: log_loss(labels, result[1]))


def _spread(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Zhou et al. (2003) on ten neighbours and cubed cosines, with each class scaled to the same mass."""
    graph = kneighbors_graph(points, 10, mode="distance", metric="cosine")
    graph.data = (1 - graph.data).clip(min=1e-3) ** 3
    graph = graph + graph.T
    scale = sparse.diags(np.asarray(graph.sum(axis=1)).ravel() ** -0.5)
    graph = scale @ graph @ scale
    scores = given = np.eye(labels.max() + 2)[labels][:, :-1]
    for _ in range(40):
        scores = 0.95 * (graph @ scores) + 0.05 * given
    return np.where(labels == UNLABELED, (scores / scores.sum(axis=0)).argmax(axis=1), labels)

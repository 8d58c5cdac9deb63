#!/usr/bin/env python3
"""Trains small scikit-learn, XGBoost and LightGBM models, and exports each with its defaults.

It needs the packages in `requirements.txt` here. `compare.py` checks the files.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import (
    calibration,
    cluster,
    compose,
    datasets,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

FEATURES = 20
TRAINING_ROWS = 2000
TEST_ROWS = 1000
NAMES = np.array(["cat", "dog", "émeu"])


def classifiers() -> dict[str, Any]:
    logistic = linear_model.LogisticRegression
    trees = ensemble.RandomForestClassifier
    return {
        "logistic": make_pipeline(preprocessing.StandardScaler(), logistic()),
        "ridge": linear_model.RidgeClassifier(),
        "sgd": linear_model.SGDClassifier(loss="modified_huber"),
        "linear-svc": svm.LinearSVC(),
        "svc": svm.SVC(),
        "svc-probabilities": svm.SVC(kernel="poly", probability=True),
        "tree": tree.DecisionTreeClassifier(),
        "forest": trees(),
        "shallow-forest": trees(max_depth=8),
        "boosting": ensemble.GradientBoostingClassifier(n_estimators=50),
        "histograms": ensemble.HistGradientBoostingClassifier(max_iter=50),
        "adaboost": ensemble.AdaBoostClassifier(n_estimators=5),
        "bagging": ensemble.BaggingClassifier(n_estimators=3),
        "voting": ensemble.VotingClassifier(
            [("a", logistic()), ("b", trees(5))], flatten_transform=False
        ),
        "calibrated": calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
        "bayes": naive_bayes.GaussianNB(),
        "neighbours": neighbors.KNeighborsClassifier(),
        "perceptron": neural_network.MLPClassifier(16, max_iter=20),
        "xgboost": xgboost.XGBClassifier(n_jobs=1),
        "lightgbm": lightgbm.LGBMClassifier(n_jobs=1, verbose=-1),
    }


def regressors() -> dict[str, Any]:
    linear = linear_model.LinearRegression
    bins = preprocessing.KBinsDiscretizer(4, encode="onehot-dense")
    columns = compose.make_column_transformer(
        (bins, [0, 1]),
        (preprocessing.Binarizer(), [2, 3]),
        (preprocessing.Normalizer(), [4, 5, 6]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [FEATURES - 1]),
    )
    return {
        "linear": make_pipeline(impute.SimpleImputer(), decomposition.PCA(5), linear()),
        "columns": make_pipeline(columns, linear()),
        "svr": svm.SVR(kernel="sigmoid"),
        "one-class": svm.OneClassSVM(),
        "k-means": cluster.KMeans(4),
        "isolation": ensemble.IsolationForest(n_estimators=3),
        "forest": ensemble.RandomForestRegressor(30),
        "boosting": ensemble.GradientBoostingRegressor(),
        "xgboost": xgboost.XGBRegressor(n_jobs=1),
        "lightgbm": lightgbm.LGBMRegressor(n_jobs=1, verbose=-1),
    }


def tasks(x: Any, classes: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each model's name, the model, and what it is to predict."""
    targets = {"binary": classes % 2, "classes": classes * 10, "text": NAMES[classes]}
    for kind, y in targets.items():
        for name, model in classifiers().items():
            if name != "xgboost":
                yield f"{name}-{kind}", model, y
            elif kind != "text":
                yield f"{name}-{kind}", model, np.unique(y, return_inverse=True)[1]
    for name, model in regressors().items():
        yield f"{name}-numbers", model, x[:, 0] * x[:, 1] + np.sin(x[:, 2]) + classes


def export(model: Any, x: Any) -> Any:
    types = [("X", FloatTensorType([None, FEATURES]))]
    if isinstance(model, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(model, initial_types=types)
    if isinstance(model, lightgbm.LGBMModel):
        return onnxmltools.convert_lightgbm(model, initial_types=types)
    return skl2onnx.to_onnx(model, x[:1], target_opset={"": 21, "ai.onnx.ml": 3})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where NAME.onnx and NAME.npy go")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    np.random.seed(0)
    rows = TRAINING_ROWS + TEST_ROWS
    whole, classes = datasets.make_classification(rows, FEATURES, n_informative=10, n_classes=3)
    whole = whole.astype("f4")
    whole[:, -1] = whole[:, -1].round()
    with_gaps = np.where(np.random.random(whole.shape) < 0.05, np.float32("nan"), whole)
    for name, model, y in tasks(whole, classes):
        takes_gaps = name.startswith(("xgboost", "lightgbm", "histograms", "linear-numbers"))
        x = with_gaps if takes_gaps else whole
        model.fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS])
        try:
            onnx.save(export(model, x), folder / f"{name}.onnx")
        except Exception as error:
            print(f"{name}: the exporter failed: {error!r:.200}", flush=True)
            continue
        np.save(folder / f"{name}.npy", x[TRAINING_ROWS:])


if __name__ == "__main__":
    main()

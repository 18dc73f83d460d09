"""The estimators, in pipelines and searches."""

import pickle

import fitgraph
import numpy as np
import pandas as pd
from fitgraph.sklearn import GamClassifier, GamRegressor
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def test_a_search_finds_the_curve():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 3, (600, 2))
    y = np.sin(3 * x[:, 0]) + rng.normal(0, 0.2, 600)
    grid = {"gamregressor__formula": ["x0 + x1", None]}
    search = GridSearchCV(make_pipeline(StandardScaler(), GamRegressor(k=15)), grid, n_jobs=2).fit(x, y)
    assert search.best_params_ == {"gamregressor__formula": None}
    assert pickle.loads(pickle.dumps(search)).score(x, y) > 0.9


def test_classes_are_predicted_from_a_frame(cohort):
    x, labels = cohort[["sex", "age", "prs"]], cohort.y.map({0: "well", 1: "ill"})
    classifier = GamClassifier("sex + s(age) + prs").fit(x, labels)
    want = fitgraph.gam("y ~ sex + s(age) + prs", cohort, family="binomial").fittedvalues
    assert list(classifier.classes_) == ["ill", "well"]
    assert_allclose(classifier.predict_proba(x)[:, 0], want, rtol=1e-5)
    assert cross_val_score(GamClassifier(), x, labels, scoring="roc_auc").mean() > 0.6

    thirds = pd.qcut(cohort.sbp, 3, labels=False)
    several = GamClassifier("sex + age").fit(x, thirds)
    assert_allclose(several.predict_proba(x).mean(axis=0), thirds.value_counts(normalize=True).sort_index(), rtol=1e-5)
    assert several.score(x, thirds) > 0.4

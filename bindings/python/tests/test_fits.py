"""Single fits, against the command line."""

import datetime
import pickle

import fitgraph
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

FORMULA = "y ~ sex + s(age) + s(prs, bs='cr')"

LOGNORMAL = """
fitgraph_likelihood = 1
name = "lognormal"
data = ["y"]
predictors = ["mean"]
parameters = { log_sd = 0.0 }
loglik = "-log_sd - 0.5 * ((log(y) - mean) * exp(-log_sd))^2 - log(y)"
"""


def test_every_kind_of_table_gives_the_commands_fit(cohort, examples, command):
    path = examples / "simulated-cohort.csv"
    want = command("fit", path, "--formula", FORMULA, "--family", "binomial")
    arrow = pa.Table.from_pandas(cohort)
    tables = [
        cohort,
        cohort.convert_dtypes(),
        cohort.assign(y=cohort.y == 1, unused=[object()] * len(cohort)),
        pl.read_csv(path),
        pl.read_csv(path).with_columns(pl.col("sex").cast(pl.Categorical)).reverse(),
        arrow,
        pa.RecordBatchReader.from_batches(arrow.schema, arrow.to_batches(700)),
        {name: column.to_numpy() for name, column in cohort.items()},
        cohort.to_dict("list"),
        path,
    ]
    for table in tables:
        fit = fitgraph.gam(FORMULA, table, family="binomial")
        own = want["parametric"]["sexmale"]
        got = [
            fit.reml,
            fit.params["sexmale"],
            fit.bse["sexmale"],
            fit.pvalues["sexmale"],
            *fit.conf_int().loc["sexmale"],
        ]
        assert_allclose(got, [want["reml"], *(own[key] for key in ["estimate", "se", "p", "low", "high"])], rtol=1e-7)
    assert_allclose(fit.params, want["beta"])
    assert_allclose(np.diag(fit.cov_params()), fit.bse**2)
    assert fit.smooths.edf.to_dict() == want["edf"]


@pytest.mark.parametrize(
    ("formulas", "options", "flags"),
    [
        (["sbp ~ s(age)", "~ sex"], {"family": "gaulss"}, ["--family", "gaulss"]),
        (
            ["Surv(age, y) ~ strata(sex) + prs"],
            {"family": "cox", "ties": "breslow"},
            ["--family=cox", "--ties=breslow"],
        ),
        (["y ~ prs + (1 | centre)"], {"family": "binomial"}, ["--family=binomial"]),
        (["sbp ~ . - centre"], {"robust": True, "subset": "age > 50"}, ["--robust", "--subset=age > 50"]),
        (
            ["sbp ~ sex + s(bmi, bs='cr', k=3)"],
            {"method": "ML", "reference": {"sex": "male"}, "knots": {"bmi": np.array([15, 30, 50])}, "weights": "age"},
            ["--method=ML", "--reference=sex=male", "--knots=bmi=15,30,50", "--weights=age"],
        ),
        (["sex ~ age"], {"family": "binomial", "case": {"sex": "male"}}, ["--family=binomial", "--case=sex=male"]),
    ],
)
def test_options_mean_what_the_flags_do(cohort, examples, command, formulas, options, flags):
    want = command("fit", examples / "simulated-cohort.csv", *(f"--formula={text}" for text in formulas), *flags)
    got = fitgraph.gam(formulas, cohort, **options).info
    assert (got["reml"], got["parametric"]) == (want["reml"], want["parametric"])


def test_a_likelihood_may_be_text(cohort):
    own = fitgraph.gam("sbp ~ age", cohort, likelihood=LOGNORMAL)
    assert_allclose(own.params, fitgraph.gam("log(sbp) ~ age", cohort).params, rtol=1e-7)
    assert_allclose(pickle.loads(pickle.dumps(own)).predict(cohort, type="link"), own.predict(type="link"))


def test_matrices_give_the_ridge_solution(cohort):
    x, y = cohort[["age", "bmi", "prs"]].to_numpy(), cohort.sbp.to_numpy()
    fit = fitgraph.fit_matrices(x, y, [np.eye(3)], sp={"S0": 500.0})
    assert_allclose(fit.params, np.linalg.solve(x.T @ x + 500 * np.eye(3), x.T @ y))
    assert_allclose(fit.resid, y - x @ fit.params.to_numpy(), atol=1e-8)


def test_categoricals_keep_their_order(cohort):
    order = ["male", "unused", "female"]
    frame = cohort.assign(sex=pd.Categorical(cohort.sex, order))
    for table in [
        frame,
        pa.Table.from_pandas(frame),
        pl.from_pandas(cohort).with_columns(pl.col("sex").cast(pl.Enum(order))),
    ]:
        assert list(fitgraph.gam("sbp ~ sex", table).params.index) == ["(Intercept)", "sexfemale"]
    frame["grade"] = pd.qcut(frame.sbp, 3, ["c", "a", "b"])
    frame["band"] = pd.cut(frame.age, [0, 50, 100])
    fit = fitgraph.gam("grade ~ band", frame, family="ocat")
    assert fit.params["band(50, 100]"] > 0
    assert list(fit.predict(frame.head()).columns) == ["c", "a", "b"]


def test_dates_are_days(cohort):
    days = (cohort.age * 100).round()
    want = fitgraph.gam("sbp ~ t", cohort.assign(t=days)).params
    stamps = pd.to_datetime(days, unit="D")
    for t in [
        stamps,
        stamps.dt.date,
        stamps.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pd.to_timedelta(days, "D"),
    ]:
        assert_allclose(fitgraph.gam("sbp ~ t", cohort.assign(t=t)).params, want)
    fit = fitgraph.gam("sbp ~ t", cohort.assign(t=stamps))
    assert_allclose(fit.predict({"t": [datetime.date(1980, 1, 1)]}), want @ [1, 3652])


def test_long_ids_stay_apart(cohort):
    ids = 2**60 + np.arange(len(cohort)) % 20
    assert fitgraph.gam("sbp ~ (1 | id)", cohort.assign(id=ids)).info["random"]["id"]["levels"] == 20


def test_results_keep_the_datas_index(people):
    fit = fitgraph.gam("diabetes ~ s(bmi)", people, family="binomial")
    used = people.dropna(subset="bmi")
    assert fit.resid.index.equals(used.index)
    assert_allclose(fit.resid, used.diabetes - fit.fittedvalues, atol=1e-12)
    with pytest.warns(fitgraph.FitgraphWarning, match="no prediction for 31"):
        again = fit.predict(people)
    assert_allclose(again.dropna(), fit.fittedvalues)
    assert_allclose(fit.predict(used, type="terms").sum(axis=1), fit.predict(type="link"))
    with pytest.raises(fitgraph.InputError, match="another index"):
        fitgraph.gam("age ~ bmi", people, weights=people.age.sort_values())
    assert len(fitgraph.gam("age ~ 1", people).predict(people)) == len(people)


def test_model_files_are_the_commands(cohort, examples, command, tmp_path):
    path, [ours, theirs, out] = examples / "simulated-cohort.csv", [tmp_path / name for name in "abc"]
    fit = fitgraph.gam(FORMULA, cohort, family="binomial")
    fit.save(ours)
    command("predict", ours, path, "--out", out)
    assert_allclose(pd.read_csv(out).drop(columns="row"), fit.get_prediction(cohort))
    command("fit", path, "--formula", FORMULA, "--family", "binomial", "--save", theirs)
    for model in [fitgraph.load(theirs), pickle.loads(pickle.dumps(fit))]:
        assert_allclose(model.predict(cohort, type="link"), fit.predict(type="link"))
    want = command("contrast", theirs, "--at", "age=60", "--against", "age=50", "--exponentiate")["estimates"][0]
    got = fit.contrast({"age": 60}, {"age": 50}, exponentiate=True)
    assert_allclose(got.loc[0, ["se", "odds_ratio"]].to_numpy(float), [want["se"], want["ratio"][0]])
    assert fit.metrics(cohort)["auc"] == command("predict", theirs, path, "--metrics")["metrics"]["auc"]
    assert fit.check(cohort).bases.p.tolist() == [own["p"] for own in command("check", theirs, path)["bases"]]
    assert_allclose(fit.export().predict(cohort), fit.fittedvalues, rtol=0.01)
    with pytest.warns(fitgraph.FitgraphWarning, match='`method="ML"`'):
        assert fit.compare(fitgraph.gam("y ~ s(age)", cohort, family="binomial"))["p"] < 0.001


def test_a_notebook_shows_names_as_text(cohort):
    fit = fitgraph.gam("sbp ~ `<b>` + s(age) + (1 | centre)", cohort.rename(columns={"bmi": "<b>"}))
    summary, figure = fit.summary(), fit.plot("age")
    assert "Parametric coefficients:" in str(summary)
    assert "`&lt;b&gt;`" in summary._repr_html_() and "`<b>`" not in summary._repr_html_()
    assert figure._repr_svg_().startswith("<svg") and set(figure.data.axis) == {"age"}
    assert len(fit.random_effects) == cohort.centre.nunique()


def test_errors_are_typed_and_in_pythons_words(cohort):
    coded = cohort.assign(bmi=cohort.bmi.mask(cohort.index % 50 == 0, -9))
    for error, words, formula, data, options in [
        (fitgraph.FormulaError, "`zz`", "y ~ s(age, bs='zz')", cohort, {}),
        (fitgraph.InputError, "did you mean `age`", "y ~ aeg", cohort, {}),
        (fitgraph.InputError, r'`na=\{"bmi": \[-9\]\}`', "sbp ~ bmi", coded, {}),
        (fitgraph.InputError, "not one column", "y ~ x", {"y": [1, 2], "x": [1, "a"]}, {}),
        (fitgraph.InputError, "has 3 rows", "y ~ x", {"y": [1, 2], "x": [1, 2, 3]}, {}),
        (fitgraph.InputError, "`bim`", "y ~ age", cohort, {"na": {"bim": -9}}),
        (fitgraph.OptionError, "no option `robsut`", "y ~ age", cohort, {"robsut": True}),
        (fitgraph.OptionError, "`level`", "y ~ age", cohort, {"level": "high"}),
        (fitgraph.OptionError, "not list", "y ~ age", [1, 2], {}),
        (fitgraph.FileError, "absent.csv", "y ~ age", "absent.csv", {}),
        (fitgraph.GpuError, "CUDA", "y ~ age", cohort, {"engine": fitgraph.Engine("required", devices=[99])}),
    ]:
        with pytest.raises(error, match=words):
            fitgraph.gam(formula, data, **options)
    assert fitgraph.gam("sbp ~ bmi", coded, na={"bmi": [-9]}).nobs == 2940


def test_a_warning_points_at_the_callers_line(cohort):
    with pytest.warns(fitgraph.FitgraphWarning) as caught:
        fitgraph.gam("sbp ~ age + I(2 * age)", cohort)
    assert (caught[0].filename, caught[0].message.concern) == (__file__, "collinear")

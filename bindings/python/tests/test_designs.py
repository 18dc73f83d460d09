"""Resident designs, and many traits."""

import fitgraph
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

RIGHT = "~ prs + sex + s(age)"


def test_each_response_gets_its_own_fit(people):
    design = fitgraph.Design(RIGHT, people, family="binomial")
    for name in ["diabetes", "gout"]:
        want = fitgraph.gam(name + RIGHT, people, family="binomial")
        for y in [name, people[name], people[name].to_numpy(bool)]:
            got = design.fit(y)
            assert_allclose(got.params, want.params, atol=1e-6)
            assert_allclose(got.resid, want.resid, atol=1e-6)
            assert_allclose(got.predict(people.head()), want.predict(people.head()), atol=1e-6)


def test_weights_and_folds(cohort):
    design = fitgraph.Design("~ sex + age", cohort)
    weights = np.arange(len(cohort)) % 3
    want = fitgraph.gam("sbp ~ sex + age", cohort, weights=weights)
    got = design.fit("sbp", weights=weights)
    assert_allclose([*got.params, *got.bse, got.nobs], [*want.params, *want.bse, 2000])
    assert_allclose(got.fittedvalues, want.predict(cohort))
    fold = design.fit(cohort.sbp.where(weights > 0))
    assert_allclose(fold.params, fitgraph.gam("sbp ~ sex + age", cohort[weights > 0]).params)


def test_a_fold_keeps_the_designs_weights(cohort):
    weights, is_in = 1 + np.arange(len(cohort)) % 7, np.arange(len(cohort)) % 5 > 0
    got = fitgraph.Design("~ sex + age", cohort, weights=weights).fit("sbp", weights=is_in)
    want = fitgraph.gam("sbp ~ sex + age", cohort[is_in], weights=weights[is_in])
    assert_allclose([*got.params, *got.bse], [*want.params, *want.bse])


def test_a_coefficient_that_a_fold_cannot_identify_is_nan(cohort):
    with pytest.warns(fitgraph.FitgraphWarning):
        fit = fitgraph.Design("~ age + centre", cohort).fit("sbp", weights=cohort.centre != cohort.centre.min())
    assert fit.params.dropna().index.tolist() == ["age"] and fit.cov_params().notna().sum().sum() == 1


def test_traits_give_the_commands_table(people, examples, command, tmp_path):
    files = [examples / f"simulated-{name}.csv" for name in ["people", "diagnoses"]]
    flags = [
        "--family=binomial",
        "--traits=*i*s*",
        "--min-cases=20",
        "--exponentiate",
        "--results",
        tmp_path / "out.csv",
    ]
    command("fit", files[0], "--join", files[1], "--id=eid", "--formula", RIGHT, *flags)
    want = pd.read_csv(tmp_path / "out.csv", index_col="trait").drop(columns="run")
    options = {"min_cases": 20, "exponentiate": True}
    design = fitgraph.Design(RIGHT, people[["prs", "sex", "age"]], family="binomial")
    of_files = fitgraph.Design(RIGHT, files[0], family="binomial", join=files[1], id="eid")
    for got in [
        fitgraph.fit_traits(RIGHT, people, "*i*s*", family="binomial", **options),
        fitgraph.fit_traits(RIGHT, files[0], "*i*s*", family="binomial", join=files[1], id="eid", **options),
        design.fit_traits(people[want.index], **options),
        design.fit_traits(pl.from_pandas(people[want.index]), **options),
        of_files.fit_traits("*i*s*", **options),
    ]:
        assert list(got.columns) == list(want.columns)
        assert got.status.to_dict() == want.status.to_dict()
        numbers = got.select_dtypes("number").columns
        assert_allclose(got[numbers], want[numbers], rtol=1e-9)
    assert set(want.status) == {"converged", "skipped"}
    assert of_files.fit("gout").resid.index[0] == "1001"


def test_a_trait_fails_alone_and_others_give_residuals(people):
    traits = pd.DataFrame({"a1": people.gout + 1, "a2": people.asthma + 1, "bad": people.age})
    design = fitgraph.Design(RIGHT, people.join(traits), family="binomial", case={"a*": 2})
    with pytest.warns(fitgraph.ConvergenceWarning, match="1 of the 3 traits"):
        table, residuals = design.fit_traits(["a?", "bad"], residuals="deviance")
    assert table.status.tolist() == ["converged", "converged", "failed"]
    assert list(residuals.columns) == ["a1", "a2"]
    assert_allclose(residuals.a1, design.fit("gout").resid_deviance, atol=1e-5)


def test_each_disease_has_its_own_time(people):
    frame = people[["prs"]].assign(
        died_a=people.gout, time_a=people.age, died_b=people.asthma, time_b=people.age**2 % 9 + 1
    )
    table = fitgraph.fit_traits("Surv(`time_*`, `died_*`) ~ prs", frame, "died_*", family="cox")
    want = fitgraph.gam("Surv(time_b, died_b) ~ prs", frame, family="cox")
    assert_allclose(table.prs_estimate["died_b"], want.params["prs"], rtol=1e-6)


@pytest.mark.gpu
def test_a_second_fit_uploads_no_design(cohort):
    rows = pd.concat([cohort] * 100, ignore_index=True)
    rows["y"] = np.random.default_rng(1).binomial(1, 0.3, len(rows))
    design = fitgraph.Design("~ s(age) + s(bmi) + s(prs) + s(sbp)", rows, family="binomial", gpu="required")
    first, second = (design.fit("y", fitted=False).info["execution"]["bytes_to_device"] for _ in range(2))
    assert second < 10 * len(rows) + 2e6 < first

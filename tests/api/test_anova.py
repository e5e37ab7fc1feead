"""ANOVA tables and model comparisons against statsmodels, which needs no R."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from streamreg import OnlineOLS, compare
from tests.cli.runner import GOODPUT_PATH


def test_anova_and_comparisons_equal_statsmodels():
    table = pd.read_csv(GOODPUT_PATH).eval("a = sqrt(Speed)").eval("b = 1 / Speed")
    formulas = ["Goodput ~ 1", "Goodput ~ Speed", "Goodput ~ Speed + a + b"]
    models = [OnlineOLS(formula) for formula in formulas]
    for model in models:
        model.learn_many(table)
    expected_fits = [smf.ols(formula, table).fit() for formula in formulas]

    terms = [list(row.values()) for row in models[2].results().anova().values()][:3]
    expected_terms = sm.stats.anova_lm(expected_fits[2])[:3]
    assert np.array(terms) == pytest.approx(expected_terms.to_numpy(), rel=1e-8)
    rows = list(compare(*(model.results() for model in models)).values())
    assert [row["AIC"] for row in rows] == pytest.approx([fit.aic for fit in expected_fits])
    expected_test = expected_fits[2].compare_f_test(expected_fits[1])[:2]
    assert (rows[2]["F"], rows[2]["Pr(>F)"]) == pytest.approx(expected_test, rel=1e-8)

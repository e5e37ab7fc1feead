"""statsmodels as the reference implementation for a snapshot."""

import numpy as np
import pytest
import statsmodels.api as sm


def assert_matches_statsmodels(snapshot, predictors, response, rel=1e-8):
    fit = sm.OLS(np.asarray(response, float), sm.add_constant(np.asarray(predictors, float))).fit()
    low, high = fit.conf_int(1 - snapshot["confidence_level"]).T
    expected_coefficients = {
        "estimate": fit.params,
        "std_error": fit.bse,
        "statistic": fit.tvalues,
        "conf_low": low,
        "conf_high": high,
        "p_value": fit.pvalues,
    }
    expected_fit = {
        "nobs": fit.nobs,
        "df_resid": fit.df_resid,
        "sse": fit.ssr,
        "ss_regression": fit.ess,
        "ss_total": fit.centered_tss,
        "mse": fit.mse_resid,
        "r_squared": fit.rsquared,
        "adj_r_squared": fit.rsquared_adj,
        "f_statistic": fit.fvalue,
        "f_p_value": fit.f_pvalue,
    }
    assert snapshot["fit"]["nobs"] == len(response)
    for name, expected in expected_coefficients.items():
        actual = [coefficient[name] for coefficient in snapshot["coefficients"]]
        assert actual == pytest.approx(list(expected), rel=rel, abs=1e-300), name
    assert {name: snapshot["fit"][name] for name in expected_fit} == pytest.approx(
        expected_fit, rel=rel
    )

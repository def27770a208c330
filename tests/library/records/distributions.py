"""Distributions of `scipy.stats`. A private step is reached by what calls it."""

import numpy as np
from scipy import stats

FROZEN = stats.gamma(2.5, scale=0.7)


def _names(owner, text):
    return " ".join(f"scipy.{owner}.{name}" for name in text.split())


def _kernels(text):
    return _names("special._ufuncs", text)


TABLE = {
    _names("stats.rv_continuous", "cdf isf logcdf logpdf logsf pdf ppf sf"): lambda f, unit, s: (
        f(stats.weibull_min, unit, 4 * s, -s, scale=2),
        f(stats.chi2, [-1, 0, 0.5, 1, np.nan], [[3], [-1]]),
        f(stats.logistic, s),
    ),
    _names("stats.rv_discrete", "cdf logcdf logpmf logsf pmf sf"): lambda f, i, unit, s: (
        f(stats.nbinom, i, 9 * s, unit),
        f(stats.poisson, [-1, 0.5, 2, np.nan], [[3], [-1]], loc=1),
    ),
    "scipy.stats.distributions.rv_frozen.__init__": [
        lambda f, v, s: (stats.t(9 * s, scale=s).cdf(v), stats.norm(s, 2).logpdf(v)),
        lambda f, positive, s: (FROZEN.sf(positive), FROZEN.ppf(s), stats.gamma(s, scale=s).mean()),
    ],
    "scipy.stats._continuous_distns._log_gauss_mass": lambda f, positive, s: (
        stats.truncnorm.logpdf(positive, s, np.inf),
        stats.truncnorm.pdf(s, -positive, positive),
    ),
    _names(
        "stats._multivariate.multivariate_normal_frozen", "__init__ logpdf"
    ): lambda f, row, definite, m: stats.multivariate_normal(row, definite + definite.T).pdf(m),
    "scipy._lib.array_api_extra.apply_where": lambda f, v: (
        f(v > 0, v, np.log, fill_value=2),
        f(v > 0, (v, v), np.add, np.multiply),
    ),
    "scipy._lib._util._lazywhere": lambda f, v: f(v > 0, (v,), np.log, 2.0),
    _kernels("_beta_pdf _beta_ppf _ncx2_cdf _ncx2_pdf _ncx2_sf"): lambda f, unit, positive, s: f(
        unit, positive, 2 * s
    ),
    _kernels("_binom_cdf _binom_pmf _binom_sf"): lambda f, i, unit: f(i, 4, unit),
    _kernels("_nbinom_cdf _nbinom_pmf _nbinom_sf"): lambda f, i, positive, unit: f(
        i, positive, unit
    ),
    _kernels("_nbinom_mean _nbinom_variance"): lambda f, positive, unit: f(positive, unit),
    _kernels("_cauchy_isf _cauchy_ppf"): lambda f, unit, s: f(unit, s, 2),
    _kernels("_log1mexp"): lambda f, unit: f(-unit),
    _kernels("_skewnorm_cdf"): lambda f, v, s: f(v, 0, 1, s),
}

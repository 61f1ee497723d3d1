"""SciPy and scikit-learn under array API dispatch.

That mode is chosen before SciPy is imported, so tests/jobs/test_clients.py gives these a job.
"""

import pytest
import sklearn
from scipy import cluster, fft, integrate, signal, special, stats
from sklearn import decomposition, discriminant_analysis, linear_model, metrics, preprocessing

import distarray as da
from tests.clients.comparison import compare

SCIPY = {m.__name__.split(".")[1]: m for m in (cluster, fft, integrate, signal, special, stats)}
SKLEARN = {
    name: getattr(module, name)
    for module in (decomposition, discriminant_analysis, linear_model, metrics, preprocessing)
    for name in dir(module)
}


@pytest.mark.parametrize(
    "source",
    [
        "special.erf(x) + special.gammaln(x) + special.xlogy(x, x)",
        "special.logsumexp(x, axis=0)",
        "special.softmax(x, axis=1)",
        "stats.zscore(x)",
        "stats.sem(x)",
        "stats.entropy(x)",
        "stats.pearsonr(y, x[:, 1]).statistic",
        "integrate.cumulative_trapezoid(x, axis=0)",
        "cluster.vq.whiten(x)",
        "fft.rfft(x, axis=1)",
    ],
)
def test_scipy_leaves_the_data_in_place(source):
    compare(source, SCIPY)


@pytest.mark.parametrize(
    "source",
    ["stats.skew(x)", "stats.ttest_ind(x, x * 1.01).pvalue", "stats.rankdata(y)", "fft.fftn(x)"],
)
def test_scipy_with_an_exchange(source):
    compare(source, SCIPY, moves=4)


@pytest.mark.parametrize(
    "source",
    [
        # The first batch's update divides by a count of zero, which is silenced only for NumPy.
        pytest.param(
            "StandardScaler().fit_transform(x)",
            marks=pytest.mark.filterwarnings("ignore:invalid value encountered in divide"),
        ),
        "MinMaxScaler().fit_transform(x)",
        "MaxAbsScaler().fit_transform(x)",
        "Normalizer().fit_transform(x)",
        "PolynomialFeatures().fit_transform(x)",
        "PCA(3, svd_solver='full').fit_transform(x)",
        "PCA(3, svd_solver='covariance_eigh').fit(x).transform(x)",
        "Ridge(solver='svd').fit(x, y).predict(x)",
        "RidgeCV().fit(x, y).score(x, y)",
        "r2_score(y, x[:, 5] * 5)",
    ],
)
def test_sklearn_leaves_the_data_in_place(source):
    with sklearn.config_context(array_api_dispatch=True):
        compare(source, SKLEARN)


def test_sklearn_classifies():
    source = "LinearDiscriminantAnalysis().fit(x, (y > 40).astype(int)).predict(x)"
    with sklearn.config_context(array_api_dispatch=True):
        compare(source, SKLEARN, moves=4)


def test_sklearn_sorts_in_descending_order():
    with sklearn.config_context(array_api_dispatch=True):
        assert metrics.roc_auc_score(da.arange(12) // 6, da.arange(12.0)) == 1


def test_our_scipy_gathers_nothing_that_scipy_leaves_in_place():
    compare("stats.zscore(x)", {"stats": da.scipy.stats})

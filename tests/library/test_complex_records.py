"""Every record again, with an imaginary part added to each real sample."""

import numpy as np
import pytest
from library import checks
from library.records import DISTINCT, RECORDS, THOROUGH
from library.records.samples import SAMPLES

import ad_compiler as ad
from ad_compiler.library.numpy.registry import IMPLEMENTATIONS, takes_complex

pytestmark = pytest.mark.thorough

# These take complex numbers in NumPy or SciPy, and are refused here.
REFUSED = {
    *(
        "numpy.arange",
        "numpy.full",
        "numpy.full_like",
        "numpy.histogram",
        "numpy.cov",
        "ndarray.searchsorted",
    ),
    *("numpy.fmax.accumulate", "numpy.fmin.accumulate"),
    *("numpy.maximum.accumulate", "numpy.minimum.accumulate", "numpy.median", "numpy.nanmedian"),
}
# These are refused where only an argument that is real by its nature is complex.
PARTLY_REFUSED = {"cmath.rect", "numpy.add.at", "numpy.subtract.at"}
PARTLY_REFUSED |= {"scipy.integrate.trapezoid"}
# Their results complete a basis, in a way that has no derivative.
ARBITRARY = {"numpy.linalg.svd-2", "numpy.linalg.qr-1"}


def _is_real(sample):
    return isinstance(sample, float | np.ndarray) and np.asarray(sample).dtype == np.float64


def _split(result):
    if isinstance(result, tuple | list):
        return [_split(item) for item in result]
    is_complex = isinstance(result, np.ndarray | np.generic | complex) and np.iscomplexobj(result)
    return (result, np.real(result), np.imag(result)) if is_complex else result


def with_complex(record, chosen):
    program, count = record.program, len(record.samples)
    random = np.random.default_rng(2)
    extra = [0.2 * random.standard_normal(np.shape(record.samples[k]) or None) for k in chosen]

    def complex_program(*samples):
        given = list(samples[:count])
        for place, k in enumerate(chosen):
            given[k] = given[k] + 1j * samples[count + place]
        return _split(program(*given))

    return record._replace(program=complex_program, samples=(*record.samples, *extra))


def _is_wanted(record):
    if record.name.startswith("scipy.interpolate"):  # only values may be complex, as records show
        return False
    rule = IMPLEMENTATIONS.get(record.name)
    return any(map(_is_real, record.samples)) and (rule is None or takes_complex(rule))


WANTED = {
    record.label: record
    for record in (*map(RECORDS.get, DISTINCT), *THOROUGH.values())
    if _is_wanted(record)
}


def test_covariance():
    record = RECORDS["numpy.cov"]._replace(
        program=lambda m, positive: np.cov(m, aweights=positive[:4]),
        label="",
        samples=(SAMPLES["m"], SAMPLES["positive"]),
    )
    _check(with_complex(record, (0,)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("label", WANTED)
def test_with_complex_samples(label):
    reals = tuple(k for k, sample in enumerate(WANTED[label].samples) if _is_real(sample))
    record = with_complex(WANTED[label], reals)
    if not _fails(record):
        _check(record)
    for k in reals if len(reals) > 1 else ():
        if not _fails(single := with_complex(WANTED[label], (k,))):
            try:
                checks.check_values([single])
            except ad.CompileError:
                assert label in REFUSED | PARTLY_REFUSED


def _fails(record):
    """Whether the original raises. Then the compiled program must too."""
    try:
        checks.quietly(record.program, *record.samples)
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        kind = next(x for x in type(error).__mro__ if x.__module__ == "builtins")
        with pytest.raises((kind, ad.CompileError)):
            checks.quietly(ad.compile(record.program), *record.samples)
        return True
    return False


def _check(record):
    if record.label in REFUSED:
        with pytest.raises(ad.CompileError):
            checks.quietly(ad.compile(record.program), *record.samples)
        return
    checks.check_values([record])
    if record.label in ARBITRARY:
        with pytest.raises(np.linalg.LinAlgError, match="no derivative"):
            checks.check_derivatives([record])
    elif checks.is_differentiable(record):
        checks.check_derivatives([record])

"""Dialects about derivatives: custom rules, discarded NaNs, and smooth functions at zeros."""

from fuzz.dialects import Dialect

# Rounding hides the slope of `hidden_sine` from everything but its rule. Each `{unchanged}` is the
# cotangent itself, computed in a way that is not plainly linear.
RULES = Dialect(
    header="""
def hidden_sine(q):
    return np.rint(np.sin(q) * 2.0**52) / 2.0**52
def iterated(c):
    z = c * 0.0
    while np.sum(np.abs(c - z)) > 1e-13 * np.sum(np.abs(c)):
        z = z + 0.999 * (c - z)
    return z
def rescaled(c):
    size = np.sum(np.abs(c))
    return c if size < 1e-200 else c / size * size
def skipped(c):
    if np.all(c == 0):
        return np.zeros_like(c)
    return c
def gathered(c):
    z = np.zeros_like(c)
    for k in range(len(c)):
        z[k] += c[k]
        | if c[k] != 0: z[k] = c[k]
    return z
@ad.custom_vjp
def sine(q):
    return hidden_sine(q)
def sine_forward(q):
    return np.sin(q), np.cos(q)
    | return sine(q), np.cos(q)
def sine_backward(slope, c):
    return ({unchanged} * slope,)
sine.defvjp(sine_forward, sine_backward)
@ad.custom_vjp
def damped(q, rate):
    return hidden_sine(q) * np.cos(rate)
def damped_backward(saved, c):
    q, rate = saved
    c = {unchanged}
    return c * np.cos(q) * np.cos(rate), -np.sum(c * np.sin(q)) * np.sin(rate)
    | return c * np.cos(q) * np.cos(rate), -np.sum(c * sine(q)) * np.sin(rate)
damped.defvjp(lambda q, rate: (np.sin(q) * np.cos(rate), (q, rate)), damped_backward)
class Sine(ad.nn.Cell):
    def construct(self, q):
        return hidden_sine(q)
    def bprop(self, q, out, c):
        return ({unchanged} * np.cos(q),)
SINE = Sine()
""",
    leaves={
        "unchanged": ["c", "c", "iterated(c)", "rescaled(c)", "skipped(c)", "gathered(c)"],
        "ruled": ["sine({n})", "damped({n}, {scalar})", "SINE({n})"],
    },
    compounds={
        "unchanged": [
            "iterated({unchanged})",
            "skipped({unchanged})",
            "(({unchanged} + c) / 2)",
            "{unchanged}[::-1].copy()[::-1]",
            "np.where(c > 0, {unchanged}, c)",
        ],
        "n": ["sine({n})", "damped({n}, {scalar})"],
        "m": ["sine({m})"],
    },
    statements=["r_: n = {ruled}", "r_: n = {ruled} * {n}", "r_: scalar = digest({ruled} ** 2)"],
    share=0.3,
)

# Where `keep` is false, a `spoilt` vector or a `stained` row has a NaN or an infinity, in its value
# or its slope. The first element is always kept.
DISCARDS = Dialect(
    opening="""
keep_: keep = (np.cos(2.3 * index + np.arange(n)) > 0) | (np.arange(n) == 0)
| keep_: keep = np.arange(n) % 2 == 0
| keep_: keep = y >= y[0]
""",
    leaves={
        "poison": ["np.nan", "np.nan", "np.inf", "-np.inf"],
        "spoilt": [
            "{$spoilt}",
            "({n} * np.where({$keep}, 0.7, {poison}))",
            "({n} + np.where({$keep}, 0.3, {poison}))",
            "np.log((2 + np.sin({n})) * np.where({$keep}, 1, -1))",
            "np.sqrt((2 + np.sin({n})) * {$keep})",
            "({n} / {$keep})",
        ],
        "stained": ["({spoilt}[:, None] * {m})", "np.where({$keep}[:, None], {nm}, {poison})"],
        "sifted": [
            *["np.where({$keep}, {spoilt}, {n})"] * 3,
            "np.where({$keep}[:, None], {stained}, 0.0).sum(axis=1)",
            "{spoilt}[np.arange(n) * {$keep}]",
            "np.select([{$keep}], [{spoilt}], 0.5)",
        ],
        "tally": [
            "np.sum({spoilt}[{$keep}])",
            "np.mean({stained}[{$keep}])",
            "np.sum({spoilt}, where={$keep})",
            "{spoilt}[np.flatnonzero({$keep})].sum()",
            "{spoilt}[0]",
            "{stained}[:1].sum()",
            "np.nansum(np.sin({n} + np.where({$keep}, 0.0, np.nan)))",
            "special.logsumexp(special.logsumexp({nm} + np.log({$keep} * 1.0)[:, None], axis=1))",
        ],
    },
    compounds={
        "spoilt": [
            "({spoilt} * {n})",
            "(({spoilt} - {scalar}) ** 2)",
            "np.sin({spoilt})",
            "({n} / (2 + np.cos({spoilt})))",
            *["({stained} @ {m})"] * 2,
            "{stained}.sum(axis=1)",
            "special.logsumexp({stained}, axis=1)",
            "np.einsum('ij,ij->i', {stained}, {nm})",
        ],
        "stained": [
            "({stained} @ {mm})",
            "np.tanh({stained} + {m})",
            "special.softmax({stained}, axis=1)",
        ],
        "n": ["{sifted}"],
        "scalar": ["{tally}"],
    },
    statements=[
        *["d_: n = {sifted}", "d_: scalar = {tally}"] * 2,
        "bad_: spoilt = {spoilt}\nd_: scalar = {tally} + bad_[0]",
        """
bad_ = {spoilt} * 1.0
bad_[~{$keep}] = {scalar}
d_: n = bad_
""",
        """
bad_ = {spoilt}
d_: scalar = 0.0
for row_ in range(n):
    if {$keep}[row_]: d_ += np.sin(bad_[row_] * {$scalar})
    | d_ += bad_[row_] if {$keep}[row_] else 0.0
""",
    ],
)

# `s` is given this value, so a `zero` is zero there but has a slope. Every `smooth` expression is
# smooth in it, although its parts are not, or their usual derivatives divide by it.
ORIGIN = 0.25
ZEROS = Dialect(
    header="""
TURN = np.linalg.qr(np.cos(np.arange(9.0) ** 2).reshape(3, 3))[0]
| TURN = np.eye(3)
WEIGHTS = np.sin(np.arange(9.0) ** 2 + 1).reshape(3, 3)
def spectrum(values, shift):
    return TURN @ np.diag(np.array(values)) @ TURN.T + shift * (WEIGHTS + WEIGHTS.T)
def through_eigh(function, matrix):
    values, vectors = np.linalg.eigh(matrix)
    return np.sum(WEIGHTS * ((vectors * function(values)) @ vectors.T))
def polar(matrix):
    u, _, vt = np.linalg.svd(matrix)
    return np.sum(WEIGHTS * (u @ vt))
""",
    opening=f"zero_: zero = s - {ORIGIN}",
    leaves={
        "zero": ["{$zero}"],
        "nearly": ["{zero}", "{zero}", "({zero} + 5e-17)", "({zero} - 1e-9)"],
        "repeated": ["spectrum([1.0, 2.0, 2.0], {zero})", "spectrum([1.5, 1.5, 1.5], {zero})"],
        "singular": [
            "spectrum([0.0, 1.0, 2.0], {nearly})",
            "(np.diag(np.arange(4.0)) + {nearly} * np.cos(np.arange(16.0) ** 2).reshape(4, 4))",
            "(np.ones((m, m)) + {nearly} * np.eye(m))",
        ],
        "smooth": [
            "np.prod(np.array([{nearly}, {nearly}, {scalar}]))",
            "np.prod(np.arange(m) + {nearly})",
            "np.cumprod(np.array([{scalar}, {nearly}, {nearly}])).sum()",
            "np.sinc({nearly})",
            "{zero} ** 2",
            "{zero} ** ({$int} % 4)",
            "np.linalg.norm({zero} * {m}) ** 2",
            "np.hypot({zero}, {zero}) ** 2",
            "abs({zero}) ** 2",
            "np.std({zero} * np.arange(3.0)) ** 2",
            "np.logaddexp({zero}, {zero})",
            "special.logsumexp({zero} * {m})",
            "np.polyval({m}, {zero})",
            "np.linalg.det({singular})",
            "np.sum(np.log(np.linalg.eigvalsh({repeated})) ** 2)",
            "np.sum(np.linalg.svdvals({repeated}) ** 3)",
            "through_eigh(np.log, {repeated})",
            "polar(TURN + {zero} * WEIGHTS)",
            "np.sum(WEIGHTS * scipy.linalg.expm({zero} * WEIGHTS))",
        ],
    },
    compounds={"zero": ["np.sin({zero})", "({zero} * np.cos({scalar}))", "np.expm1({zero})"]},
    statements=["g_: scalar = {smooth}", "g_: scalar = np.sin({smooth} + {scalar})"],
    share=0.2,
)

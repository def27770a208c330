"""Dialects about accuracy: extreme magnitudes, ill-conditioned matrices, long sums and float16."""

from fuzz.dialects import Dialect

# A `huge` vector is too large to square, and a `tiny` one too small. Their products are `plain`.
MAGNITUDES = Dialect(
    header="""
KIND = np.float32
| KIND = np.float32
| KIND = np.float64
| KIND = np.float16
SIZE = float(np.finfo(KIND).max) ** 0.55
| SIZE = float(np.finfo(KIND).max) ** 0.8
| SIZE = float(np.finfo(KIND).max) / 4
def about(rng, shape, size):
    return (rng.uniform(0.5, 1, shape) * size).astype(KIND)
""",
    parameters={
        "u": ("huge", "about(rng, n, SIZE)"),
        "v": ("tiny", "about(rng, n, 16 / SIZE)"),
        "w": ("plain", "about(rng, n, 1)"),
        "c": ("small", "about(rng, 1, 16 / SIZE)[0]"),
    },
    leaves={
        "huge": ["{$huge}", "{$huge}", "{$huge}[::-1]"],
        "tiny": ["{$tiny}", "{$tiny}", "{$tiny}[::-1]"],
        "small": ["{$small}"],
        "plain": ["{$plain}", "{$plain}", "(0.6 + 0.3 * np.sin({n})).astype({$plain}.dtype)"],
        "size": ["{huge}", "{tiny}"],
        "measure": [
            *["np.sum({huge} * {small})", "np.mean({plain})", "np.sum({plain})"] * 2,
            "np.sum({small} * np.outer({huge}, {plain}))",
            "({huge} @ {tiny})",
            "(np.outer({huge}, {plain}) @ np.outer({tiny}, {plain})).sum(axis=0)[0]",
            "np.log(scipy.linalg.norm({size}))",
            "np.log(np.median({size}))",
            "np.log(np.average({size}, weights={plain} / n))",
            "(special.logsumexp({huge}) * {small})",
            "np.sum({huge}[{plain} > 50] * {huge}[0])",
            "np.prod(np.array([{huge}[0], {small}, {huge}[-1], {small}]))",
            "math.log(math.hypot({size}[0], {size}[-1]))",
        ],
    },
    compounds={
        "huge": [
            *["({huge} * {plain})", "({plain} / {tiny})", "np.hypot({huge}, {huge})"],
            *[
                "np.exp(np.log({huge}))",
                "np.logaddexp({huge}, {huge})",
                "({huge} / 2 + {huge} / 2)",
            ],
            *["(np.sqrt({huge}) * np.sqrt({huge}))", "({huge} * {tiny} * {huge} / 16)"],
        ],
        "tiny": [
            *["({tiny} * {plain})", "({plain} / {huge})", "np.hypot({tiny}, {tiny})"],
            *["np.expm1({tiny})", "np.log1p({tiny})", "np.tanh({tiny})", "np.arcsinh({tiny})"],
            *["np.sinh({tiny})", "special.erf({tiny})", "special.expit(-np.log({huge}))"],
        ],
        "small": ["({small} * {plain}[0])", "{tiny}.max()", "(1 / {huge}[0])"],
        "plain": [
            *["({huge} * {tiny} / 16)", "({huge} / {huge})", "({tiny} / {tiny})"] * 2,
            *["np.arctan2({huge}, {huge})", "np.arctan2({tiny}, {tiny})", "np.arctan({huge})"],
            *["(np.log({huge}) / 9)", "(np.arcsinh({huge}) / 9)", "(np.arccosh({huge}) / 9)"],
            *["special.expit({size})", "special.softmax({size})", "np.sinc({tiny})"],
            *["({plain} * {plain})", "({tiny} * np.log({tiny}) / -{small})"],
        ],
    },
    statements=[
        *["e_: huge = {huge}", "e_: tiny = {tiny}", "e_: plain = {plain}"],
        "e_: measure = {measure}",
        """
first_, second_, factor_ = {huge}, {tiny}, {small}
e_: measure = factor_ * 0
for row_ in range(n):
    e_ += first_[row_] * factor_
    | e_ += second_[row_] / factor_
    | e_ += second_[row_] * np.log(second_[row_ - 1]) / factor_
    | e_ += first_[row_] / first_[0]
f_: plain = {plain} * e_ / n
""",
    ],
    results=["huge", "tiny", "plain", "measure"],
    loss="{measure}",
    share=0.85,
)

# `graded` has the given singular values. Square matrices stay invertible in their precision.
CONDITIONING = Dialect(
    header="""
KIND = np.float32
| KIND = np.float64
WORST = np.finfo(KIND).eps ** -0.7
| WORST = np.finfo(KIND).eps ** -0.4
def turned(rng, rows, m):
    return np.linalg.qr(rng.normal(size=(rows, m)))[0]
def graded(rng, rows, m):
    return turned(rng, rows, m) * np.geomspace(1, 1 / WORST, m) @ turned(rng, m, m)
def offset(rng, rows, m):
    return WORST / 30 + turned(rng, rows, m)
def unlike(rng, rows, m):
    return turned(rng, rows, m) * np.geomspace(1, WORST, m)
def powers(rng, rows, m):
    return np.vander(np.sort(rng.uniform(0, 1, rows)), m)
def decaying(v):
    return np.diag(v[:-1], -1) - np.diag(v)
""",
    parameters={
        "square": ("square", "{hard}(rng, m, m).astype(KIND)"),
        "tall": ("tall", "pick(rng, powers, {hard})(rng, 40, {columns}).astype(KIND)"),
        "times": ("times", "(pick(rng, 0, 30, 300) + np.linspace(0, 8, 40)).astype(KIND)"),
        "rates": ("rates", "(rng.uniform(0.5, 1, m) * np.geomspace(1, WORST, m)).astype(KIND)"),
    },
    leaves={
        "hard": ["graded", "offset", "unlike"],
        "columns": ["2", "4", "8", "16"],
        "square": ["{$square}", "{$square}.T"],
        "tall": ["{$tall}", "{$tall}[::-1]"],
        "right": ["(2 + np.sin({m})).astype({$square}.dtype)", "{square}.sum(axis=1)"],
        "observed": ["np.cos({$times} / 4)", "{tall}.sum(axis=1)"],
        "order": ["None", "2", "-2", "1", "np.inf", "'fro'"],
        "finding": [
            *["np.linalg.det({square})", "np.linalg.slogdet({square})[1]"] * 2,
            "scipy.linalg.det({square})",
            "np.linalg.solve({square}, {right})",
            "np.linalg.inv({square})",
            "np.linalg.pinv({square})",
            "np.linalg.cond({square}, {order})",
            "np.linalg.norm({square}, {order})",
            "np.linalg.svdvals({tall})",
            "np.linalg.eigvalsh({square})",
            "np.abs(np.linalg.qr({tall})[1])",
            "np.linalg.matrix_power({square}, -2)",
            "np.cov({tall}, rowvar=False)",
            "np.corrcoef({tall}.T)",
            "np.var({tall}, axis=0)",
            "np.polyval(np.polyfit({$times}, {observed}, 2), {$times})",
            "scipy.linalg.expm(decaying({$rates}))",
            "scipy.linalg.expm({$rates}[:, None, None] * decaying({right} ** 0))[0]",
        ],
    },
    compounds={
        "square": [
            "({square} * {$square}.dtype.type(1.5 + np.sin({scalar})))",
            "{square}[::-1]",
            "({square} if {condition} else {square})",
        ],
    },
    statements=[
        *["f_: finding = {finding}"] * 6,
        """
design_, target_ = {tall}, {observed}
f_: finding = design_ @ np.linalg.lstsq(design_, target_)[0]
""",
        """
matrix_, target_ = {square}, {right}
f_: finding = matrix_ @ np.linalg.solve(matrix_, target_)
| f_: finding = matrix_ @ np.linalg.lstsq(matrix_, target_)[0]
""",
    ],
    results=["finding"],
    loss="s",
    share=0.7,
)

LENGTHS = Dialect(
    header="""
KIND, LENGTH = np.float32, 2**21
| KIND, LENGTH = np.float32, 2**20 + 2**10
| KIND, LENGTH = np.float64, 2**19
| KIND, LENGTH = np.float16, 2**14
def samples(rng):
    return rng.random(LENGTH).astype(KIND)
    | return np.tile(np.array([0.1, 0.9, 0.7, 0.3], KIND), LENGTH // 4)
    | return (rng.random(LENGTH) / 8 + 0.8).astype(KIND)
""",
    parameters={
        "data": ("long", "samples(rng)"),
        "table": ("table", "rng.uniform(0.5, 1, 3).astype(KIND)"),
        "ids": ("ids", "rng.integers(0, 3, LENGTH)"),
    },
    leaves={
        "long": ["{$long}"],
        "factor": ["{$table}[0]", "{$table}[{int} % 3]"],
        "shaped": [
            *["{long}"] * 3,
            "{long}[::2]",
            "{long}.reshape(-1, 32, 32)[:, 2:-2, 2:-2]",
            "{long}.reshape(-1, 4)[:, :3]",
            "{long}.reshape(16, -1).T",
            "{long}[{$ids} > 0]",
        ],
        "total": [
            *["np.sum({shaped})", "np.mean({shaped})", "np.var({shaped})"] * 2,
            "np.std({shaped})",
            "np.nanmean({shaped})",
            "np.linalg.norm({shaped})",
            "({long} @ {long})",
            "np.average({long}, weights={$long})",
            "np.trapezoid({long})",
            "special.logsumexp({long})",
            "{long}.reshape(2, -1).mean(axis=1)[{int} % 2]",
            "{long}.reshape(-1, 2).sum(axis=0)[0]",
            "np.sum({long}, where={$ids} > 0)",
        ],
    },
    compounds={
        "long": [
            *["({long} * {factor})", "({long} + {factor})", "np.hypot({long}, 1)"],
            *["{$table}[{$ids}]", "np.sqrt({long} + 0.5)", "({long} * {long})", "{$long}"],
        ],
    },
    statements=["{=scalar} = np.sin({scalar})"],
    loss="{total}",
    share=0.7,
)

# The usual programs, whose narrow arrays are float16.
HALVES = Dialect(
    header="narrow = np.float16",
    statements=[],
    compounds={},
    leaves={},
    share=0,
)

"""Special functions. Arguments that are constants put a function at its singular points."""

import numpy as np


def _special(names):
    return " ".join(f"scipy.special.{name}" for name in names.split())


def _parts(z):
    return z.real, z.imag


TABLE = {
    # `with_zeros` is at the origin, where recurrences that divide by `x` fail.
    _special("""bei beip ber berp cosdg cosm1 dawsn erfcx erfi exp10 exp2 exprel i0 i1 j0 j1 rgamma
        sindg tandg wrightomega""")
    + " i0": lambda f, with_zeros, single, i: (f(with_zeros), f(single), f(i), f(0.5)),
    _special("""cbrt exp1 expi i0e i1e k0 k0e k1 k1e kei keip ker kerp spence y0
        y1"""): lambda f, positive, unit, edges: (f(positive), f(unit), f(edges)),
    _special("cotdg gammasgn"): lambda f, v: f(v + 40),
    _special("airy fresnel"): lambda f, with_zeros, single: (*f(with_zeros), *f(single)),
    _special("airye shichi sici"): lambda f, positive, edges: (*f(positive), *f(edges)),
    _special("iv jv jve"): lambda f, i, with_zeros, positive: (
        f(i, with_zeros),
        f(-0.3, positive),
    ),
    _special("expn kn modstruve struve yn yv yve"): lambda f, i, positive: f(i, positive),
    _special("ive kv kve"): lambda f, unit, positive: (
        f(unit, positive),
        np.log(f(9 * positive, unit)),
    ),
    _special("spherical_in spherical_jn"): lambda f, i, with_zeros: (
        f(i, abs(with_zeros[0]) + with_zeros + 1),
        f(1, with_zeros[1], derivative=True),
    ),
    _special("spherical_kn spherical_yn"): lambda f, i, positive: (
        f(i % 2, positive),
        f(1, positive, True),
    ),
    _special("chdtr chdtrc gammainc gammaincc"): lambda f, positive, unit: (
        f(positive, unit),
        f(unit, 9 * positive),
        f(positive, [[0], [np.inf]]),
    ),
    _special("chdtri gammainccinv gammaincinv stdtrit"): lambda f, positive, unit: f(
        positive, unit
    ),
    _special("owens_t stdtr"): lambda f, positive, with_zeros: f(positive, with_zeros),
    _special("""betainc betaincc betainccinv betaincinv chndtr elliprd elliprf elliprg fdtr fdtrc
        gdtr gdtrc gdtrix"""): lambda f, positive, s, unit: f(positive, 3 * s, unit),
    _special("chndtrix"): lambda f, unit, positive, s: f(unit, positive, s),
    _special("fdtri"): lambda f, positive, unit: f(positive, 9, unit),
    _special("bdtr bdtrc nbdtr nbdtrc"): lambda f, i, unit: f(i, 4, unit),
    _special("pdtr pdtrc"): lambda f, i, positive: f(i, positive),
    _special("ndtri_exp"): lambda f, positive: (f(-positive), f(-1e4 * positive)),
    _special("agm binom elliprc huber poch powm1 pseudo_huber"): lambda f, positive, unit: (
        f(positive, unit),
        f(unit, positive),
    ),
    _special("boxcox boxcox1p inv_boxcox inv_boxcox1p"): lambda f, unit, with_zeros: f(
        unit, with_zeros / 3
    ),
    _special("elliprj"): lambda f, positive, unit, s: (f(positive, unit, s, 2), f(s, s, s, s)),
    _special("ellipe ellipk"): lambda f, with_zeros, edges: (f(with_zeros / 2), f(edges)),
    _special("ellipkm1"): lambda f, unit: (f(unit), f(1e-9 * unit)),
    _special("ellipeinc ellipkinc"): lambda f, v, with_zeros: (
        f(4 * v, with_zeros / 2),
        f(np.pi / 2, with_zeros / 2),
    ),
    _special("ellipj"): lambda f, with_zeros, unit: f(3 * with_zeros, unit),
    _special("hyp0f1"): lambda f, with_zeros: f(1.5, with_zeros),
    _special("hyp1f1 hyperu"): lambda f, i, unit: f(i - 1, 2.5, unit + 1),
    _special("hyp2f1"): lambda f, i, with_zeros: f(i - 1, 0.5, 2.5, with_zeros / 3),
    _special("""eval_chebyc eval_chebys eval_chebyt eval_chebyu eval_laguerre eval_legendre
        eval_sh_chebyt eval_sh_chebyu eval_sh_legendre"""): lambda f, i, with_zeros, unit: (
        f(i - 1, with_zeros / 2),
        f(2.5, unit),
    ),
    _special("eval_hermite eval_hermitenorm"): lambda f, i, with_zeros: f(i, with_zeros / 2),
    _special("eval_gegenbauer eval_genlaguerre"): lambda f, i, with_zeros: f(
        i, 0.7, with_zeros / 2
    ),
    _special("eval_jacobi"): lambda f, i, with_zeros: f(i, 0.7, 1.5, with_zeros / 2),
    _special("lpmv"): lambda f, i, unit: (f(i - 2, 3, unit), f(1, 2.5, unit)),
    _special("zetac"): lambda f, positive, with_zeros: (f(positive + 1), f(with_zeros - 2)),
    _special("zeta"): lambda f, positive, unit: (f(positive + 1), f(positive + 1, unit + 1)),
    _special("hankel1 hankel1e hankel2 hankel2e"): lambda f, i, positive: _parts(
        f(i / 2, positive + 1)
    ),
    _special("wofz"): lambda f, with_zeros, unit: (
        *_parts(f(with_zeros)),
        *_parts(f(30 * unit + 1j)),
    ),
    _special("lambertw"): lambda f, with_zeros, unit, single: (
        *_parts(f(with_zeros)),
        *_parts(f(-unit / 3, -1)),
        f(single),
    ),
    _special("voigt_profile"): lambda f, v, positive, unit: (
        f(v, positive, unit),
        f(v, unit / 99, positive),
        f(v, 0, unit),
        f(v, positive, 0),
    ),
    _special("sph_harm_y"): lambda f, i, positive, v: _parts(
        f(i, [[-1], [0], [1], [2]], 2 * positive, v)
    ),
    "scipy._lib._array_api.array_namespace": lambda f, v: f(v).sin(v),
}

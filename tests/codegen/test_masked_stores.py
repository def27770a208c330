"""Another thread may own the elements of an argument that a mask leaves out."""

import numpy as np

import ad_compiler as ad


def label(out, x):
    out[x > 0.5] = 1.0
    out[x < 0.1] = 2.0


def test_an_element_that_no_mask_selects_is_not_stored():
    x = np.random.default_rng(0).random(100)
    lines = ad.source(ad.compile(label), np.zeros(100), x).lowered.splitlines()
    (store,) = (k for k, line in enumerate(lines) if "2.0" in line)
    assert lines[store - 1].strip().startswith("if ")
    ad.compile(label)(ours := np.full(100, 7.0), x)
    label(theirs := np.full(100, 7.0), x)
    assert ours.tolist() == theirs.tolist()

"""The form in which `Moments` is passed to a kernel whose call overhead matters."""

from streamreg.core.arrays import Floats, Ints

# `moments[:]`. numba's dispatcher infers the type of a plain tuple far faster than a named one's.
type MomentArrays = tuple[Ints, Floats, Floats, Floats, Floats]

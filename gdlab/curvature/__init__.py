"""Second derivatives, and what they tell: safe rates, troublesome columns, and true minima."""

from gdlab.curvature.adaptive import preconditioner
from gdlab.curvature.columns import Blame, blame
from gdlab.curvature.degree import is_quadratic
from gdlab.curvature.minima import Verifier, verify
from gdlab.curvature.rates import METHODS, edge, fastest, steps_needed
from gdlab.curvature.spectra import Spectrum, hessian, sharpness, spectrum
from gdlab.curvature.verdicts import Shape, Verdicts

__all__ = [
    "METHODS",
    "Blame",
    "Shape",
    "Spectrum",
    "Verdicts",
    "Verifier",
    "blame",
    "edge",
    "fastest",
    "hessian",
    "is_quadratic",
    "preconditioner",
    "sharpness",
    "spectrum",
    "steps_needed",
    "verify",
]

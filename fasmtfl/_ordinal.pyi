from fasmtfl.core.arrays import Floats, Indices

def likelihood(
    bins: Indices, inputs: Floats, parameters: Floats, gradient: Floats, curvature: Floats
) -> float: ...

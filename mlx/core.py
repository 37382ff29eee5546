"""A stand-in for Apple's `mlx.core`.

transformers and einops take any importable `mlx` for Apple's array framework and ask
`isinstance(x, mlx.core.array)`. This makes the answer no. Apple's compiled module wins where it is installed.
"""


class array:
    """Nothing is an instance of this."""

import numpy as np
from hypothesis import strategies as st


@st.composite
def cases(draw, unknown=False, most_rows=12, most_labels=6):
    """Truth and scores, both [rows, labels]; the scores are often tied."""
    shape = draw(st.integers(2, most_rows)), draw(st.integers(2, most_labels))
    random = np.random.default_rng(draw(st.integers(0, 10_000)))
    truth = (random.random(shape) < draw(st.sampled_from([0.15, 0.5, 0.8]))).astype(float)
    levels = draw(st.sampled_from([2, 5, 1000]))
    scores = (random.integers(0, levels, shape) / levels + 0.3 * truth * (levels > 5)).astype(np.float32)
    if unknown:
        truth[random.random(shape) < 0.25] = np.nan
    truth[0, :2] = 1, 0
    truth[1, 0] = 0
    return truth, scores

"""Time one draw of each design at its largest stated size and at a tiny one, with the peak memory of each.

Usage: python scripts/time_designs.py
"""

import time
import tracemalloc

import numpy as np
from threadpoolctl import threadpool_limits

from vireg.model.designs import Anova, Bernoulli, Gaussian, Spiked

SPIKED = Spiked([lambda x: 1 + x])
BERNOULLI = Bernoulli(lambda t, x: 1 + 2 * t * x)
CASES = [
    ("anova", Anova(), 10**6, None),
    ("bernoulli, 1", Bernoulli(lambda t, x: 1 + 0 * t * x), 10**5, 10**7),
    ("bernoulli, 1 + 2tx", BERNOULLI, 10**5, 10**7),
    ("bernoulli, 0.5/√x", Bernoulli(lambda t, x: 0.5 / np.sqrt(x) + 0 * t), 10**5, 10**7),
    ("gaussian", Gaussian(), 2000, 10**12),
    ("gaussian, correlation 0.5", Gaussian(0.5), 2000, 10**12),
    ("spiked", SPIKED, 2000, 10**12),
    ("anova", Anova(), 16, None),
    ("bernoulli, 1 + 2tx", BERNOULLI, 16, 64),
    ("gaussian", Gaussian(), 16, 64),
    ("spiked", SPIKED, 16, 64),
]


def main() -> None:
    print(f"{'design':26}{'p':>9}{'n':>9}{'CPU ms':>10}{'peak MB':>9}{'stated MB':>11}")
    for name, design, p, n in CASES:
        p, n = design.shape(p, n)
        truth, rng, repeats = np.ones(p), np.random.default_rng(0), 1000 if p < 100 else 1
        tracemalloc.start()
        design.draw(truth, n, 1.0, rng).gram.compact()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        start = time.process_time()
        for _ in range(repeats):
            design.draw(truth, n, 1.0, rng).gram.compact()
        seconds = (time.process_time() - start) / repeats
        print(f"{name:26}{p:9}{n:9.1e}{1e3 * seconds:10.2f}{peak / 1e6:9.0f}{design.memory(p, n) / 1e6:11.0f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

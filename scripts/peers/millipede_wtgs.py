"""Inclusion probabilities by millipede's weighted tempered Gibbs sampler. Its set-up, with XᵀX, is not timed."""

import json
import time
from importlib.metadata import version

import numpy as np
import pandas as pd
import torch
from job import read
from millipede import NormalLikelihoodVariableSelector

job = read()
torch.set_num_threads(1)
table, p = pd.DataFrame(np.asfortranarray(np.column_stack([job.x, job.y]))), job.x.shape[1]
for seed in job.seeds:
    # A huge nu0 pins its inverse gamma prior at our σ², and its slab has the variance σ²/tau.
    model = {"S": job.inclusion * p, "tau": job.sigma2 / job.sd**2, "nu0": 1e10, "lambda0": job.sigma2}
    selector = NormalLikelihoodVariableSelector(
        table, p, prior="isotropic", include_intercept=False, precompute_XX=True, subset_size=job.subset, **model
    )
    start = time.process_time()
    selector.run(T=2000, T_burnin=1000, verbosity=None, seed=seed)
    found = {"estimate": selector.pip.tolist(), "seconds": time.process_time() - start}
    print(json.dumps(found | {"version": version("millipede-regression")}))

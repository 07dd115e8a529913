"""The `ais` of another version of vireg, from the folder `source`. It answers with log Z and its error."""

import json
import sys
import time

from job import read

job = read()
sys.path.insert(0, job.source)
import vireg  # noqa: E402

vireg.solve(vireg.problem([[1.0, 0.5]], [1.0], prior="uniform", sigma2=1), "ais")  # compiles
for seed in job.seeds:
    problem = vireg.problem(job.x, job.y, prior=job.prior, sigma2=job.sigma2)
    start = time.process_time()
    result = vireg.solve(problem, "ais", seed=seed, se=job.se)
    seconds = time.process_time() - start
    print(json.dumps({"version": result.status, "estimate": [result.value, result.se], "seconds": seconds}))

# A wrong prior and a wrong noise variance: misspecified and fractional posteriors

design: {kind: spiked, spike: 1 + x}
prior: uniform
signal: {kind: spike_slab, inclusion: 0.3, slab: rademacher}    # the truth is sparse; the prior is not
p: 400
n: p^1.5
true_sigma2: 0.25                         # generates the noise
sigma2: 0.5                               # the likelihood is raised to the power true_sigma2/sigma2
replicates: 5
methods: [nmf, ais, limit]

sweep:                                    # vireg report --columns gap,post_mse,limit_mse,post_coverage
  sigma2: [0.25, 0.5, 1, 2]

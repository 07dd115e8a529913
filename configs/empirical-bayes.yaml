# Mean field's empirical Bayes, as in varbvs: its inclusion and σ² drift from the true maximisers
#
# Both sides fit three numbers, one by the ELBO and one by the true evidence. The figure:
#   vireg plot empirical-bayes.yaml --x design.correlation --y choice_cost --y nmf_prior.inclusion

design: {kind: gaussian, correlation: 0.5}   # Γ_ij = correlation^|i − j|
signal: {kind: spike_slab, inclusion: 0.3, slab: {kind: normal, sd: 3}}
true_sigma2: 1
prior: {kind: spike_slab, inclusion: fit, slab: {kind: normal, sd: fit}}
sigma2: fit
p: 40
n: 4*p
replicates: 4

sweep:
  design.correlation: [0, 0.5, 0.8, 0.95]
  n: [4*p, p]

# Mean field's empirical Bayes shrinks too hard, and the more so as the correlation and p/n grow
#
# Both sides fit the prior's sd and σ²: mean field by its bound, and the truth by the evidence, which is exact here.
# For the model of varbvs, take: prior: {kind: spike_slab, inclusion: fit, slab: {kind: normal, sd: fit}}

design: {kind: gaussian, correlation: 0.6}   # Γ_ij = correlation^|i − j|
signal: {kind: normal, sd: 1.5}
true_sigma2: 1
prior: {kind: normal, sd: fit}
sigma2: fit
p: 100
n: p
replicates: 10

sweep:
  n: [4*p, p]
  design.correlation: [0, 0.3, 0.6, 0.8, 0.9]

# Under a sparse truth: coverage and false discoveries of mean field, TAP and the posterior
#
# Overall coverage is mostly that of the zeros. Among the non-zeros mean field covers far less:
#   vireg plot --x n_per_p --y nmf_coverage_nonzero,tap_coverage_nonzero,post_coverage_nonzero,nmf_fdr,tap_fdr,post_fdr

design: gaussian
prior: {kind: spike_slab, inclusion: 0.2, slab: normal}
p: 100
n: p
sigma2: 0.05
replicates: 10
methods: [nmf, tap, auto]
auto: {se: 0.2, summary_se: 0.03}         # these statistics need no precise log Z

sweep:
  n: [50, 100, 200, 400]

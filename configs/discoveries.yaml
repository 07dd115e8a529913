# Under a sparse truth: coverage and false discoveries of mean field, TAP and the posterior
#
# Overall coverage is mostly that of the zeros. Among the non-zeros mean field covers far less:
#   vireg plot --x n_per_p --y nmf_coverage_nonzero,tap_coverage_nonzero,post_coverage_nonzero,nmf_fdr,tap_fdr,post_fdr

design: gaussian
prior: {kind: spike_slab, inclusion: 0.2, slab: normal}
p: 200
n: p
sigma2: 0.05
replicates: 10
methods: [nmf, tap, ais]
ais: {se: 0.3}                            # the summaries have their own targets, and log Z is not the point here

sweep:
  n: [100, 140, 200, 400, 800]

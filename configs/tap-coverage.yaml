# At n = 2p, TAP's 95% intervals cover the true coefficients, and mean field's are too short
#
#   vireg report --columns nmf_coverage,tap_coverage,post_coverage

design: gaussian
prior: normal
p: 1000
n: 2*p
sigma2: 0.25
replicates: 5
methods: [nmf, tap, exact, sis]

sweep:
  prior: [normal, uniform]

# Correlated Gaussian rows: gap/p falls if the correlation fades (Mukherjee & Sen, Corollary 10)
#
# The corollary assumes tr(Γ_off²) = o(p). For your own covariance: design: {kind: gaussian, covariance: FILE}

design: {kind: gaussian, correlation: 2/sqrt(p)}   # Γ_ij = correlation^|i − j|
prior: uniform
p: 200
n: p^1.5
replicates: 5
methods: [nmf, sis]

sweep:
  design.correlation: [2/sqrt(p), 0.5]    # the first meets the condition, and the second does not
  p: [50, 100, 200, 400, 800]

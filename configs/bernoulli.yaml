# A sparse design of uneven density: mean field's gap and the limit (Mukherjee & Sen, Corollary 28)
#
#   vireg run bernoulli.yaml      the one setting below
#   vireg sweep bernoulli.yaml    the grid at the end; then `vireg report` shows gap/p falling

design: {kind: bernoulli, intensity: 1 + 2*t*x}   # X_ij is √(p/n) with probability G(i/n, j/p)/p, else 0
prior: {kind: discrete, values: [-1, 0, 1], weights: [0.25, 0.5, 0.25]}
signal: 0.3 + 0.5*sin(2*pi*x)                     # the true coefficients, at x = i/p
p: 200
n: p^2.25                                         # the limit is proved for p ≪ √n; p ≪ n is enough for a small gap/p
sigma2: 2                                         # the noise variance
replicates: 5
methods: [nmf, ais, limit]                        # mean field, the true log Z, and log Z/p as p → ∞

sweep:
  p: [25, 50, 100, 200, 400]

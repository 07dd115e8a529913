# Gaussian rows with a spiked covariance: mean field's gap and the limit (Mukherjee & Sen, Corollary 26)
#
#   vireg run spiked.yaml      the one setting below
#   vireg sweep spiked.yaml    the grid at the end; then `vireg report` shows gap/p falling

design: {kind: spiked, spike: 1 + x}      # rows N(0, I + vvᵀ)/√n, where v_i = G(i/p)/√p for the spike G(x)
prior: {kind: uniform, low: -1, high: 1}
signal: 0.3 + 0.5*sin(2*pi*x)             # the true coefficients, at x = i/p; `prior` draws them instead
p: 400
n: p^1.5                                  # mean field is right to leading order when p/n → 0
sigma2: 1                                 # the noise variance
replicates: 5
methods: [nmf, ais, limit]                # mean field, the true log Z, and log Z/p as p → ∞

sweep:                                    # a grid over any keys, such as sigma2 or design.spike
  p: [50, 100, 200, 400, 800]

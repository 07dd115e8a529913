# A two-way table under a spike and slab: mean field's gap and the limit (Mukherjee & Sen, Corollary 29)
#
#   vireg run anova.yaml      the one setting below
#   vireg sweep anova.yaml    the grid at the end; then `vireg report` shows gap/p falling

design: anova                             # two factors of p/2 levels each, so p is even and n = p²/4
prior: {kind: spike_slab, inclusion: 0.3, slab: uniform}    # 0 with probability 0.7, else uniform on [−1, 1]
signal: 0.3 + 0.5*sin(2*pi*x)             # the true effects, at x = i/p
p: 400
sigma2: 0.6                               # the noise variance
replicates: 5
methods: [nmf, ais, exact, limit]         # this design has an exact log Z, which checks the sampler's

sweep:                                    # the gap stays bounded, so gap/p falls as 1/p
  p: [50, 100, 200, 400, 800, 1600]

# A few non-zeros in each row: gap/p falls as soon as p ≪ n (Mukherjee & Sen, Corollary 11)

design: {kind: bernoulli, intensity: 3}   # each entry is non-zero with probability 3/p
prior: uniform
p: 200
n: p^1.5
replicates: 5
methods: [nmf, ais]

sweep:
  p: [50, 100, 200, 400, 800]

# Where mean field fails: the gap per coordinate over n/p and σ²
#
#   vireg plot --x n_per_p --y sigma2 --color gap_per_p

design: gaussian
prior: normal                             # log Z has a closed form, so a fine grid is cheap
p: 200
n: 2*p
sigma2: 1
replicates: 5
methods: [nmf, exact]

sweep:
  sigma2: [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20]
  n: [50, 100, 200, 400, 800, 1600, 3200, 6400, 12800]

# On the sphere with n = 2p, TAP's error per coordinate vanishes and mean field's does not
#
# Qiu & Sen prove it for large σ² (Theorem 1), and Yu & Liu (arXiv:2506.20768) for every σ².

design: gaussian
prior: sphere                             # uniform on the sphere of radius √p
p: 500
n: 2*p
sigma2: 0.5
replicates: 10
methods: [nmf, tap, exact, replica]

sweep:
  sigma2: [0.05, 0.5, 5]
  p: [125, 250, 500, 1000, 2000]

# TAP beside mean field and the true log Z for three product priors, at n = 2p (Qiu & Sen, Conjecture 1.1)

design: gaussian
prior: {kind: discrete, values: [-1, 0, 1], weights: [0.25, 0.5, 0.25]}
p: 500
n: 2*p
sigma2: 0.25
replicates: 10
methods: [nmf, tap, sis, replica]

sweep:
  prior:
    - {kind: discrete, values: [-1, 0, 1], weights: [0.25, 0.5, 0.25]}
    - uniform
    - {kind: spike_slab, inclusion: 0.3, slab: uniform}
  p: [125, 250, 500, 1000]

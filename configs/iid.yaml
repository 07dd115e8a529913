# Independent Gaussian entries, where the limit is one scalar channel (Mukherjee & Sen, Remark 27)

design: gaussian                          # entries N(0, 1/n)
prior: uniform
signal: 0.5
p: 400
n: p^1.5
replicates: 10
methods: [nmf, ais, limit]
statistics: {sign_errors: b*b0 < 0}       # Corollary 22: its average under the posterior, mean field and the limit

sweep:
  p: [50, 100, 200, 400, 800]

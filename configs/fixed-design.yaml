# A fixed X from a file, with the conditions under which mean field holds (Mukherjee & Sen, Corollary 9)
#
# Each of 16 players meets each other once, and y is the margin. XᵀX = I − 11ᵀ/p, so tr(A²)/p is about 1/p. See it with
#   vireg report --columns gap,gap_bound,tr_a2_per_p,a_norm,a_row_sum

design: {kind: file, path: round-robin.csv}   # p and n come from the file; y is simulated
prior: uniform
sigma2: 1
replicates: 10
methods: [nmf, ais]

sweep:
  sigma2: [0.1, 0.3, 1, 3]

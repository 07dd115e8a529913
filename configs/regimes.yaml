# Where mean field holds and where it fails: gap/p for n = 2p, p^1.5 and p²
#
# The powers of p are about 0, −1/2 and −1:  vireg report --rate gap_per_p

design: gaussian
prior: normal                             # log Z has a closed form
p: 64
n: 2*p
replicates: 20
methods: [nmf, exact]

sweep:
  n: [2*p, p^1.5, p^2]
  p: [16, 32, 64, 128, 256]

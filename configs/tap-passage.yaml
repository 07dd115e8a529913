# From n = 2p to n = p², where TAP and mean field merge

design: gaussian
prior: uniform
p: 256
n: 2*p
sigma2: 0.25
replicates: 10
methods: [nmf, tap, sis]

sweep:                                    # vireg plot --x n --y gap_per_p --y tap_error_per_p
  n: [512, 1024, 2048, 4096, 8192, 16384, 32768, 65536]

# TAP's error beside EP's: the law of X's entries hardly matters to TAP, but the spectrum of XᵀX does
#
#   vireg plot --x design --y tap_abs_error_per_p,ep_abs_error_per_p

design: gaussian
prior: uniform
p: 100
n: 2*p
sigma2: 0.25
replicates: 10
methods: [nmf, tap, ep, sis]
sis: {se: 0.001}                          # about the size of EP's error

sweep:
  design:                                 # each has columns of mean squared length 1
    - gaussian
    - {kind: gaussian, entries: rademacher}
    - {kind: gaussian, entries: uniform}
    - {kind: gaussian, entries: {student_t: 5}}
    - {kind: gaussian, entries: {student_t: 3}}
    - {kind: spectrum, eigenvalues: 0.5 + x}
    - {kind: spectrum, eigenvalues: 2*x}
    - {kind: spectrum, eigenvalues: 4*x^3}

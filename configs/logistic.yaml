# Mean field for logistic regression: gap/p for n = 2p and n = p^1.5
#
# Part of the gap is the slack of the bound on the likelihood:
#   vireg plot --y gap_per_p,nmf_slack_per_p

design: gaussian
family: binomial
prior: {kind: normal, sd: 2}
p: 64
n: 2*p
replicates: 5

sweep:
  n: [2*p, p^1.5]
  p: [16, 32, 64, 128, 256]

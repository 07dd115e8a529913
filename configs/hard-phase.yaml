# The ±1 prior's hard phase, where the signal can be recovered but message passing does not find it
#
# At σ² = 0.1 it lies between p/n = 1.731 and 1.983, which here is n from 505 to 577.
# As an oracle `tap` also starts from the truth, so tap_mse follows the Bayes error rather than message passing's:
#   vireg plot --x n --y replica_mse --y replica_amp_mse --y tap_mse

design: gaussian
prior: rademacher
p: 1000
n: 540
sigma2: 0.1
replicates: 3
methods: [nmf, tap, replica]
tap: {oracle: true}

sweep:
  n: [400, 440, 480, 500, 510, 530, 550, 570, 585, 620, 660, 700]

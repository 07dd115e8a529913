# Real data: which prior do Longley's six collinear predictors of US employment prefer?
# Longley (1967), JASA 62, 819-841, as shipped in statsmodels. The data are in the public domain.
data:
  file: longley.csv
  response: TOTEMP      # thousands of people employed, 1947 to 1962
  drop: [Obs]           # a row number, not a predictor
  standardize: true     # so each coefficient is in thousands of people per standard deviation
sigma2: residual        # the least-squares estimate
prior: {kind: spike_slab, inclusion: 0.5, slab: {kind: normal, sd: 3000}}
sweep:                  # `vireg sweep` ranks these priors by their evidence
  prior.inclusion: [0.2, 0.5, 0.95]

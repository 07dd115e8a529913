# varbvs's bound for the logistic model, with an intercept, covariates z and fixed hyperparameters.

source("job.R")
job <- read_job()

estimate <- function() {
  z <- if (ncol(job$z) > 1) job$z[, -1, drop = FALSE] else NULL
  varbvs::varbvs(job$x, z, job$y, family = "binomial", sa = job$slab_variance, update.sa = FALSE,
                 logodds = log10(job$inclusion / (1 - job$inclusion)), tol = 1e-8, maxiter = 1e4, verbose = FALSE)$logw
}

answer(job, "varbvs", estimate)

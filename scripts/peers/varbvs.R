# varbvs's coordinate ascent from X, with fixed hyperparameters. Its bound is on the scale of log_evidence.
# This is the inner routine: the front end varbvs() adds an intercept, and takes longer.

source("job.R")
job <- read_job()
p <- ncol(job$x)

estimate <- function() {
  fit <- varbvs::varbvsnorm(job$x, job$y, job$sigma2, job$slab_variance / job$sigma2, rep(qlogis(job$inclusion), p),
                            alpha = rep(job$inclusion, p), mu = numeric(p), update.order = seq_len(p),
                            tol = job$tolerance, verbose = FALSE, update.sigma = FALSE, update.sa = FALSE)
  tail(fit$logw, 1)
}

invisible(estimate())
answer(job, "varbvs", estimate, repeats = 3)

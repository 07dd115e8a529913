# The same box probability as in scipy_box.py, by TruncatedNormal's minimax tilting with quasi-Monte Carlo.

source("job.R")
job <- read_job()

# The package has no log scale, and underflows below exp(-745). The only exp() in its sampler takes the log weights,
# so listen to that.
seen <- new.env()
package <- asNamespace("TruncatedNormal")
sampler <- package$mvnprqmc
environment(sampler) <- list2env(parent = package, list(exp = function(x) {
  seen$log_weights <- c(seen$log_weights, x)
  base::exp(x)
}))
assignInNamespace("mvnprqmc", compiler::cmpfun(sampler), package)

estimate <- function(J, h, points) {
  seen$log_weights <- NULL
  root <- chol(J)
  covariance <- chol2inv(root)
  centre <- drop(covariance %*% h)
  TruncatedNormal::pmvnorm(centre, covariance, lb = -1, ub = 1, B = points, type = "qmc")
  top <- max(seen$log_weights)
  log_box <- top + log(mean(exp(seen$log_weights - top)))
  log_box + length(h) * log(pi / 2) / 2 - sum(log(diag(root))) + sum(h * centre) / 2
}

invisible(estimate(job$J[1:5, 1:5], job$h[1:5], 1200))  # loads the packages that it imports
answer(job, "TruncatedNormal", function() estimate(job$J, job$h, job$points))

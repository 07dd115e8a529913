# susieR's or varbvs's default fit to each column of y: inclusion probabilities, and susieR's credible sets.

source("job.R")
job <- read_job()
invisible(loadNamespace(job$package))

fit <- function(y) {
  if (job$package == "varbvs") return(list(inclusion = varbvs::varbvs(job$x, NULL, y, verbose = FALSE)$pip))
  fitted <- suppressMessages(susieR::susie(job$x, y, L = 10))
  list(inclusion = fitted$pip, sets = lapply(unname(fitted$sets$cs), function(members) I(members - 1)))
}

for (i in seq_along(job$seeds)) {
  set.seed(job$seeds[i])
  time <- system.time(found <- fit(job$y[, i]))
  row <- list(version = format(packageVersion(job$package)), seconds = time[["user.self"]] + time[["sys.self"]],
              inclusion = unname(found$inclusion), sets = as.list(found$sets))
  cat(jsonlite::toJSON(row, auto_unbox = TRUE, digits = NA), "\n", sep = "")
}

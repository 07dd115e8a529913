# The protocol of job.py, for the drivers in R.

read_job <- function() {
  folder <- commandArgs(trailingOnly = TRUE)[1]
  job <- jsonlite::fromJSON(file.path(folder, "job.json"))
  for (name in names(job$shapes)) {
    shape <- job$shapes[[name]]
    job[[name]] <- readBin(file.path(folder, name), "double", prod(shape))
    if (length(shape) > 1) dim(job[[name]]) <- shape
  }
  job
}

# R's clock ticks in milliseconds, so a quick estimate is timed over several repeats.
answer <- function(job, package, estimate, repeats = 1) {
  for (seed in job$seeds) {
    set.seed(seed)
    time <- system.time(for (i in seq_len(repeats)) value <- estimate())
    row <- list(version = format(packageVersion(package)), estimate = value,
                seconds = (time[["user.self"]] + time[["sys.self"]]) / repeats)
    cat(jsonlite::toJSON(row, auto_unbox = TRUE, digits = NA, na = "null"), "\n", sep = "")
  }
}

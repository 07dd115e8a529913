"""Monte Carlo estimates of log Z and of the posterior."""

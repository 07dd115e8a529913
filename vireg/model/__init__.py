"""Priors, designs, couplings and the problem that they make."""

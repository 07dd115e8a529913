"""Approximations that optimise: mean field, TAP and expectation propagation."""

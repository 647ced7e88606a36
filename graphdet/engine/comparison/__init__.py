"""Comparison of pre-training strategies across label budgets, for `graphdet compare`."""

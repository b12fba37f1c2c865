"""Onward beside its peers, measured in the same run. Add a comparison in `comparisons.py`."""

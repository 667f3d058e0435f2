"""One module for each public call of `elan_isl`, named like the call."""

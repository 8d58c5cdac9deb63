"""Registers, spills and occupancy, from the compilers of GPUs that need not be present."""

"""Unplanned handover: workflows, leases, checkpoints, steps and effects."""

"""Any program as an agent: `onward run` and `worker` hold the work, and `onward step` and `note` record progress."""

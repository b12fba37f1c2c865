"""The rules of handoffs, by which work changes hands on purpose.

`model` has the rows. `journal`, `revisions` and `receipts` are the PowerContext protocol. `offers` hands a workflow
off by it, with the evidence from `citing`, and `closing` records the outcome however the work ends.
"""

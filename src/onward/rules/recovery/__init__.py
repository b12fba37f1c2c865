"""The rules of recovery, by which work changes hands unplanned.

`model` has the rows. Every rule finds its workflow through `deadlines`, and a holder's write passes `authority`.
`lifecycle`, `checkpoints` and `claims` are the recovery protocol; `holding`, `steps` and `notes` are named work.
"""

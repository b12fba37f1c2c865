"""What travels between clients and the service: request and reply types, error codes, and the words for them.

Recovery is in `recovery` (requests), `views` (replies), `work` (steps and effects) and `history`. Handoffs are in
`handoff` and `handoff_scopes` (the PowerContext protocol), and `offers` and `live_state` (a workflow's handoff).
"""

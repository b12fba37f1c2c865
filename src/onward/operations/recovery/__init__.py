"""The operations of recovery: the Recovery Beacon protocol, and the named work that the SDK is made of."""

"""What looks like a secret. This is a net for accidents; it cannot know every secret."""

import re

NAMES = re.compile(
    r"(^|/)("
    r"\.env(\.[^/]*)?|[^/]*\.env|\.envrc|\.dev\.vars|[._]netrc|\.npmrc|\.pypirc|\.pgpass|\.htpasswd|kubeconfig"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|\.?(git-)?(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt|xml|csv))?"
    r"|[^/]*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|tfvars|tfstate(\.backup)?)"
    r"|\.(ssh|aws|gnupg|kube)/.*"
    r")\Z",
    re.IGNORECASE | re.DOTALL,
)
SAMPLES = (".example", ".sample", ".template", ".dist")
TOKENS = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[^\0]{0,8000}?(-----END [A-Z ]+-----|\n.?[A-Za-z0-9+/]{40})"
    r"|\b(A[KS]IA[0-9A-Z]{16}\b|AIza[\w-]{35}|gh[pousr]_\w{36}|github_pat_\w{22}|glpat-[\w-]{20}|xox[abprs]-[\w-]{10}"
    r"|npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{50}|hf_[A-Za-z]{34}|[sr]k_live_\w{20}|sk-(?=[\w-]{0,200}[A-Z])[\w-]{32}"
    r"|(nrb|lease)_(?=[\w-]{0,43}[A-Z])[\w-]{43}|wk_[0-9a-f]{12}[a-z2-7]{16})[\w-]*"
)


def is_secret_name(path: str) -> bool:
    return bool(NAMES.search(path)) and not path.endswith(SAMPLES)


def holds_secret(content: bytes) -> bool:
    return bool(re.search(TOKENS.encode(), content))


def without_secrets(text: str) -> str:
    """For what a person typed. Everything after the start of a private key goes too."""
    return re.sub(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?s:.*)|" + TOKENS, "[REDACTED]", text)

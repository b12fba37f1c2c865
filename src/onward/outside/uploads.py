"""Pre-signed uploads to S3-compatible storage. Needs the `s3` extra."""

from functools import cache
from typing import Any


class CannotSign(Exception):
    """Storage is named, but not usable. The message tells the operator why."""


def upload_url(
    *,
    bucket: str,
    endpoint_url: str | None,
    region: str | None,
    key: str,
    content_type: str | None,
    expires_seconds: int,
) -> str:
    """A URL that takes one object by PUT. Finding credentials can block, so call this in a thread."""
    try:
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise CannotSign("the server lacks the `s3` extra") from None
    params = {"Bucket": bucket, "Key": key}
    if content_type:
        params["ContentType"] = content_type
    try:
        return str(_client(endpoint_url, region).generate_presigned_url("put_object", params, expires_seconds))
    except (BotoCoreError, ClientError, ValueError) as error:
        _client.cache_clear()  # a client that found no credentials would never look again
        # Only its name: the text can quote the server's configuration.
        raise CannotSign(f"the server's S3 settings or credentials are wrong ({type(error).__name__})") from None


@cache
def _client(endpoint_url: str | None, region: str | None) -> Any:
    import boto3
    from botocore.config import Config

    # Left to itself, boto3 signs for AWS's global host, which newer regions refuse and new buckets redirect from.
    config = Config(signature_version="s3v4", s3={"addressing_style": "path" if endpoint_url else "virtual"})
    # A session of its own: boto3's default one is not safe across threads.
    return boto3.Session().client("s3", endpoint_url=endpoint_url, region_name=region, config=config)

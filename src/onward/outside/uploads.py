"""Pre-signed uploads to S3-compatible storage. Needs the `s3` extra."""

from functools import cache
from typing import Any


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
    params = {"Bucket": bucket, "Key": key}
    if content_type:
        params["ContentType"] = content_type
    url: str = _client(endpoint_url, region).generate_presigned_url("put_object", params, expires_seconds)
    return url


@cache
def _client(endpoint_url: str | None, region: str | None) -> Any:
    import boto3
    from botocore.config import Config

    # A session of its own: boto3's default one is not safe across threads.
    return boto3.Session().client(
        "s3", endpoint_url=endpoint_url, region_name=region, config=Config(signature_version="s3v4")
    )

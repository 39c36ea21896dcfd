"""Reaches the server by the same variables as the `actonce` command, and reads its errors."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

URL = urlsplit(os.environ.get("ACTONCE_SERVER", "http://127.0.0.1:7411"))
TOKEN = os.environ.get("ACTONCE_TOKEN")
METADATA = (("authorization", f"Bearer {TOKEN}"),) if TOKEN else ()
OPTIONS = (
    # Without pings, a stream whose connection died in silence would wait for ever.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # A new channel gets a new connection.
    ("grpc.use_local_subchannel_pool", 1),
)


def tls() -> grpc.ChannelCredentials | None:
    paths = (os.environ.get(f"ACTONCE_{name}") for name in ("SERVER_CA", "IDENTITY_KEY", "IDENTITY_CERT"))
    authorities, key, certificate = (Path(path).read_bytes() if path else None for path in paths)
    if URL.scheme == "https":
        return grpc.ssl_channel_credentials(authorities, key, certificate)
    if URL.scheme != "http" or authorities or key or certificate:
        raise SystemExit("Begin ACTONCE_SERVER with https://, or with http:// and give no certificates.")
    return None


def connect() -> grpc.Channel:
    if credentials := tls():
        return grpc.secure_channel(URL.netloc, credentials, OPTIONS)
    return grpc.insecure_channel(URL.netloc, OPTIONS)


def refusal(error: grpc.RpcError) -> ErrorInfo:
    """The server's own account of an error. It is empty if a proxy or the network failed instead."""
    if isinstance(error, grpc.Call) and (status := rpc_status.from_call(error)):
        for detail in status.details:
            info = ErrorInfo()
            if detail.Unpack(info) and info.domain == "actonce":
                return info
    return ErrorInfo()


def is_transient(error: grpc.RpcError) -> bool:
    """Whether the same call may fare better in a moment."""
    code = grpc.StatusCode
    if refusal(error).metadata.get("stored") == "no":
        return error.code() in (code.UNAVAILABLE, code.RESOURCE_EXHAUSTED, code.INTERNAL)
    return error.code() not in (code.UNAUTHENTICATED, code.PERMISSION_DENIED, code.UNIMPLEMENTED)

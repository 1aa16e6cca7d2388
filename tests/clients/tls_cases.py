"""Real clients reach weir over TLS, before and after its certificate is renewed."""

import json
import os
import socket
import ssl
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.parse import urlsplit

import boto3

import recall
import sdk_cases
import sdks
from harness import KEY, run, serving, weir
from upstream import Upstream
from wire import MODEL

NEW_KEY = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


def issue(folder: Path) -> None:
    names = ["-subj", "/CN=weir", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    run([*NEW_KEY, *names, "-CA", "ca.pem", "-CAkey", "ca.key", "-out", "cert.pem", "-keyout", "key.pem"], folder, {})


def served(url: str, ca: str) -> bytes | None:
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as plain:
        secured = ssl.create_default_context(cafile=ca).wrap_socket(plain, server_hostname="127.0.0.1")
        return secured.getpeercert(binary_form=True)


def botocore(session: sdks.Session) -> str:
    """It sends a bearer key only over TLS."""
    client = boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url=session.url)
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": session.history}
    stream = client.invoke_model_with_response_stream(modelId=sdks.CLAUDE, body=json.dumps(body))["body"]
    return "".join(json.loads(event["chunk"]["bytes"]).get("delta", {}).get("text", "") for event in stream)


def across_a_renewal() -> None:
    with TemporaryDirectory() as name, serving(Upstream(sdk_cases.script)) as upstream_url:
        folder, ca = Path(name), f"{name}/ca.pem"
        run([*NEW_KEY, "-subj", "/CN=ca", "-out", "ca.pem", "-keyout", "ca.key"], folder, {})
        issue(folder)
        files = ["--tls-cert", f"{name}/cert.pem", "--tls-key", f"{name}/key.pem"]
        trust = dict.fromkeys(["SSL_CERT_FILE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"], ca)
        certificates = set()
        with (
            weir(upstream_url, [*sdk_cases.OPTIONS, *files]) as url,
            patch.dict(os.environ, trust | {"AWS_BEARER_TOKEN_BEDROCK": KEY}),
        ):
            for _ in range(2):
                for sdk in (sdks.openai_chat, sdks.anthropic_messages, botocore, lambda s: sdks.node_openai("chat", s)):
                    password = recall.new_password()
                    text = sdk(sdks.Session(url, MODEL, sdk_cases.long_chat(password), streamed=True))
                    assert text.strip().endswith(recall.answer(password)), text
                certificates.add(served(url, ca))
                issue(folder)
    assert len(certificates) == 2, "the certificate was not renewed"

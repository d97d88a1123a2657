import json
import os
import time

import pytest
from vmjobs import InvalidSignature, verify_webhook

OTHER_SECRET = "whsec_" + "A" * 32


def test_only_what_a_worker_has_just_signed_passes(monkeypatch):
    request = json.loads(os.environ["WEBHOOK"])
    body, headers, secret = request["body"], request["headers"], request["secret"]
    sent = int(headers["webhook-timestamp"])
    monkeypatch.setattr(time, "time", lambda: sent + 299)
    titled = {name.title(): value for name, value in headers.items()}
    assert verify_webhook(body.encode(), titled, [OTHER_SECRET, secret])["data"]["metadata"] == {
        "name": "Zoë"
    }

    for forged in [
        (body.replace("web-1", "web-2"), headers, secret),
        (body, headers, OTHER_SECRET),
        (body, headers | {"webhook-id": "another"}, secret),
        (body, headers | {"webhook-signature": "v1,é"}, secret),
        (body, {}, secret),
    ]:
        with pytest.raises(InvalidSignature):
            verify_webhook(*forged)
    with pytest.raises(ValueError):
        verify_webhook(body, headers, "")
    monkeypatch.setattr(time, "time", lambda: sent + 301)
    with pytest.raises(InvalidSignature, match="five minutes"):
        verify_webhook(body, headers, secret)

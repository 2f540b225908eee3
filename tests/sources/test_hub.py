import pytest

from moemem.errors import MoememError
from moemem.sources import hub
from tests.sources.mock_hub import TOKEN, serve_mock_hub  # noqa: F401

NAMES = ("config.json", "hf_quant_config.json", "params.json")


def fetch(revision=None):
    return hub.fetch_files("org/model", revision, NAMES)


def failure(revision=None):
    with pytest.raises(MoememError) as caught:
        fetch(revision)
    assert TOKEN not in str(caught.value)
    return str(caught.value)


def test_only_the_named_files_that_exist_are_fetched(mock_hub):
    mock_hub.files = {"config.json": b"{}", "model.safetensors": b"weights"}
    assert {name: path.read_bytes() for name, path in fetch().items()} == {"config.json": b"{}"}
    assert {request.name for request in mock_hub.requests} == set(NAMES)


def test_a_mirror_that_gives_no_error_code_lacks_the_file(mock_hub):
    mock_hub.files = {"config.json": b"{}"}
    mock_hub.failure, mock_hub.fails_on = (404, ""), "params.json"
    assert list(fetch()) == ["config.json"]


def test_the_token_and_the_revision_reach_the_hub(mock_hub):
    mock_hub.files = {"config.json": b"{}"}
    fetch("v2")
    assert {(r.revision, r.authorization) for r in mock_hub.requests} == {("v2", f"Bearer {TOKEN}")}


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (403, "GatedRepo", "it is gated"),
        (401, "RepoNotFound", "no such repository"),
        (404, "RevisionNotFound", "no revision 'v9'"),
        (403, "", "denies access"),
        (429, "", "limiting requests (HTTP 429)"),
        (500, "", "failed (HTTP 500)"),
    ],
)
def test_a_refusal_is_named_after_one_request(mock_hub, status, code, expected):
    mock_hub.failure = (status, code)
    assert expected in failure("v9")
    assert len(mock_hub.requests) == 1


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_stall_is_cut_short_whatever_the_client_would_wait(mock_hub, monkeypatch, method):
    monkeypatch.setattr(hub, "ANSWER_SECONDS" if method == "HEAD" else "TRANSFER_SECONDS", 0.2)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10**9)
    mock_hub.files, mock_hub.stalls_on = {"config.json": b"{}"}, method
    assert "did not answer within 0.2 seconds" in failure()


def test_a_dropped_connection_is_named(mock_hub):
    mock_hub.hangs_up = True
    assert "cannot be reached" in failure()


def test_offline_mode_asks_nothing_and_uses_the_cache(mock_hub, monkeypatch):
    mock_hub.files = {"config.json": b"{}"}
    fetched = fetch()
    mock_hub.requests.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert fetch() == fetched
    assert "offline mode is on" in failure("uncached")
    assert not mock_hub.requests


def test_the_cache_stands_in_for_a_failing_hub(mock_hub):
    mock_hub.files = {"config.json": b"{}", "hf_quant_config.json": b"{ }"}
    fetched = fetch()
    mock_hub.failure = (500, "")
    assert fetch() == fetched


def test_a_failure_halfway_does_not_pass_for_a_missing_file(mock_hub):
    mock_hub.files = {"config.json": b"{}", "hf_quant_config.json": b"{ }"}
    mock_hub.failure, mock_hub.fails_on = (429, ""), "hf_quant_config.json"
    assert "HTTP 429" in failure()
    assert "HTTP 429" in failure()


def test_an_oversized_file_is_refused_before_its_download(mock_hub, monkeypatch):
    monkeypatch.setattr(hub, "MAX_FILE_BYTES", 4)
    mock_hub.files = {"config.json": b"{    }"}
    assert "the limit is 4 B" in failure()
    assert [request.method for request in mock_hub.requests] == ["HEAD"]

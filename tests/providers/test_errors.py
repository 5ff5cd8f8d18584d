import pytest

from webapp.providers.errors import read_error


def said(message, **fields):
    return {"error": {"message": message, **fields}}


OVER_QUOTA = "You exceeded your current quota."
ECHO = {"detail": [{"msg": "Field required", "input": "What is a context window?"}]}


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (401, None, "key"),
        (401, said("You have insufficient permissions for this operation."), "key"),
        (403, "Forbidden", "key"),
        (400, [said("API key not valid.", code=400)], "key"),
        (400, {"code": "Invalid argument", "error": "Incorrect API key provided."}, "key"),
        (402, said("Pay first"), "quota"),
        (429, said(OVER_QUOTA, code="insufficient_quota"), "quota"),
        (400, said("Your credit balance is too low."), "quota"),
        (429, said(f"{OVER_QUOTA} Retry in 4s.", details=[{"quotaId": "RequestsPerDay"}]), "quota"),
        (429, said(f"{OVER_QUOTA} Retry in 4s.", details=[{"quotaId": "PerMinute"}]), "rate"),
        (429, said("Too many tokens, please wait."), "rate"),
        (None, said("Busy", code="429"), "rate"),
        (400, said("No", code="context_length_exceeded"), "context_length"),
        (400, said("No", type="exceed_context_size_error"), "context_length"),
        (400, said("prompt is too long: 9 tokens > 8 maximum"), "context_length"),
        (400, said("The input token count (9) exceeds the maximum"), "context_length"),
        (400, said("Input tokens exceed the configured limit"), "context_length"),
        (400, said("input length and `max_tokens` exceed context limit"), "context_length"),
        (400, said("The total length of all messages is too long."), "context_length"),
        (400, said("string too long. Expected maximum length 10485760"), "context_length"),
        (413, None, "context_length"),
        (429, said("Request too large for gpt-4o on tokens per min"), "context_length"),
        (500, said("Context size has been exceeded."), "context_length"),
        (400, said("Filtered", code="content_filter"), "refusal"),
        (403, said("Your input was flagged."), "refusal"),
        (408, None, "unavailable"),
        (409, None, "unavailable"),
        (502, None, "unavailable"),
        (529, said("Overloaded"), "unavailable"),
        (None, said("Oops", type="server_error"), "unavailable"),
        (400, said("'user': string too long. Expected maximum length 64"), "request"),
        (400, said("The download timed out"), "request"),
        (None, said("The download timed out", type="invalid_request_error"), "request"),
        (None, said("Bad parameter", code=20015), "request"),
        (422, {"message": ECHO}, "request"),
        (500, said("image input is not supported"), "request"),
    ],
)
def test_an_error_is_known_by_its_status_and_its_words(status, body, kind):
    error = read_error(body, status)

    assert error.kind == kind
    assert error.retryable == (kind in ("rate", "unavailable"))


def test_a_message_has_the_providers_words_and_what_to_do():
    error = read_error(said("Provider returned error", metadata={"raw": "Busy upstream."}), 429)

    assert str(error) == (
        "The provider is limiting how fast we may send "
        "(Provider returned error: Busy upstream). Wait a moment, then retry."
    )


@pytest.mark.parametrize(
    ("words", "header", "wait"),
    [("Please retry in 48.5s.", None, 48.5), ("try again in 20ms", None, 0.02), ("in 9s", 3, 3)],
)
def test_a_wait_may_be_stated_only_in_words(words, header, wait):
    assert read_error(said(words), 429, header).retry_after == wait

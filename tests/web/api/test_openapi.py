import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from tests.support.api import asking, bearer


@pytest.fixture
def document(client_for):
    return client_for(None).get("/v1/openapi.json").json


def test_the_document_lists_every_route(app, document):
    views = (rule for rule in app.url_map.iter_rules() if rule.endpoint.startswith("api."))
    served = {r.rule for r in views if r.endpoint not in ("api.elsewhere", "api.document")}

    assert {f"/v1{path}" for path in document["paths"]} == {
        re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule) for rule in served
    }


def test_real_responses_fit_the_document(api, document):
    completion = api.post("/v1/chat/completions", json=asking('call find_order {"number": "1"}'))
    ids = completion.json["glassdesk"] | {"slug": "shop", "generation_id": 1}

    for path, operations in document["paths"].items():
        ((method, operation),) = operations.items()
        response = completion if method == "post" else api.get("/v1" + path.format(**ids))
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.Draft202012Validator(document | schema).validate(response.json)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(app, api, site, alice):
    app.extensions["runtime"].settings.api_requests_per_minute = 10**6
    api.post("/v1/chat/completions", json=asking('call find_order {"number": "1"}'))
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance,ignored_auth"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{site}/v1/openapi.json"]
    command += ["--checks", checks, "--seed", "1", "--max-examples", "50"]
    command += ["--header", f"Authorization: {bearer(alice)['Authorization']}"]

    result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)

    assert result.returncode == 0, result.stdout
    print(result.stdout)

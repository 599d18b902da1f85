import re

from tests.service import samples


def example(described):
    return next(iter(described["examples"].values()))["value"]


def test_every_reference_resolves(service):
    response = service.http.get("/openapi.json")
    names = set(re.findall(r'"#/(?:components/schemas/)?([^"]+)"', response.text))
    assert {"ServiceOptions", "Refusal"} <= names <= response.json()["components"]["schemas"].keys()


def test_the_examples_work_in_order(service):
    operations = [
        (method, path, operation)
        for path, methods in service.http.get("/openapi.json").json()["paths"].items()
        for method, operation in methods.items()
    ]
    job_id = None
    # Deleting comes last, and a version before its model.
    operations.sort(key=lambda item: (item[0] == "delete") * (100 - len(item[1])))
    for method, path, operation in operations:
        given = [p for p in operation.get("parameters", []) if "examples" in p]
        query = {p["name"]: example(p) for p in given if p["in"] == "query"}
        in_path = {p["name"]: example(p) for p in given if p["in"] == "path"}
        url = path.format(**{"id": job_id} | in_path)
        content = operation.get("requestBody", {}).get("content", {})
        bodies = [{}]
        if "application/json" in content:
            bodies = [
                {"json": e["value"]} for e in content["application/json"]["examples"].values()
            ]
        elif content:
            bodies = [{"content": service.client.download("bracket").to_bytes()}]
        for body in bodies:
            response = service.http.request(method, url, params=query, **body)
            if (method, path) == ("delete", "/jobs/{id}"):
                assert response.json()["code"] == "job_finished"
                continue
            if path == "/jobs/{id}/upload":
                assert response.json()["code"] == "no_upload"
                continue
            assert str(response.status_code) in operation["responses"], (url, response.text)
            if response.status_code == 202:
                job_id = samples.quietly(service.client.job(response.json()["id"]).wait).id

from actionrec.tracking import registry
from actionrec.tracking.database import find_here
from actionrec.workspace import Workspace


def test_the_shortcut_finds_what_the_registry_does(workspace):
    assert find_here(str(workspace), "tiny")[1].is_relative_to(workspace), "a copy must use its own files"
    backend = Workspace(workspace).tracking
    client, first = backend.client, backend.client.get_model_version("tiny", "1")

    def check(model, number):
        version = registry.find_version(backend, model)
        assert version.number == number
        assert find_here(str(workspace), model) == (version.uri, registry.fetch_bundle(backend, version))

    for _ in range(10):
        client.create_model_version("tiny", first.source, first.run_id)
    check("tiny", 11)
    client.delete_model_version("tiny", "11")
    check("tiny", 10)
    client.set_registered_model_alias("tiny", "champion", "2")
    check("models:/tiny", 2)
    check("models:/tiny/3", 3)
    assert [find_here(str(workspace), model) for model in ("tiny/11", "tiny/0", "other")] == [None] * 3

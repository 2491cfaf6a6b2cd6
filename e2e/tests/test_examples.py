import json

import yaml

from harness.commands import ROOT, await_value, run

EXAMPLES = ROOT / "docs/examples"


def lua(value):
    match value:
        case dict():
            return "{" + ", ".join(f"[{lua(key)}] = {lua(item)}" for key, item in value.items()) + "}"
        case list():
            return "{" + ", ".join(map(lua, value)) + "}"
        case _:
            return json.dumps(value)


def argo_health(resource):
    """Argo CD runs the script in Lua 5.1, with `obj` and none of the libraries."""
    customizations = yaml.safe_load((EXAMPLES / "argocd/health.yaml").read_text())["data"]["resource.customizations"]
    script = yaml.safe_load(customizations)["runnel.dev/*"]["health.lua"]
    program = f"""
        local check = function() {script} end
        local health = setfenv(check, {{obj = {lua(resource)}, ipairs = ipairs}})()
        io.write(health.status, ": ", health.message)
    """
    return run("lua5.1", "-", stdin=program)


def test_the_kustomize_overlay_converges_and_argos_health_check_follows_it(namespace):
    def health(resource):
        return argo_health(namespace.get(resource))

    topic = {"apiVersion": "runnel.dev/v1alpha1", "kind": "Topic", "metadata": {"name": "bad"}}
    topic["spec"] = {"cluster": "staging-plant", "table": "("}
    just_made = json.loads(namespace.kubectl("create", "--filename=-", "--output=json", stdin=json.dumps(topic)))
    assert argo_health(just_made) == "Progressing: Waiting for the operator"
    await_value(lambda: health("topic/bad").startswith("Progressing: waiting for StorageCluster"), True)

    overlay = f"--kustomize={EXAMPLES}/kustomize/staging"
    made = namespace.kubectl("apply", overlay, "--output=name").split()
    namespace.await_ready(*made)
    assert namespace.kubectl("diff", overlay) == ""
    assert [health(resource) for resource in made] == ["Healthy: "] * 6
    assert namespace.get("consumergroup/staging-workers")["spec"]["user"] == "staging-workers"
    await_value(lambda: health("topic/bad").startswith("Degraded: table is not a valid regex"), True)

    edited = namespace.get("topic/staging-readings")
    edited["metadata"]["generation"] += 1
    assert argo_health(edited).startswith("Progressing")
    namespace.kubectl("annotate", "topic/bad", "runnel.dev/paused=true")
    assert health("topic/bad").startswith("Suspended")

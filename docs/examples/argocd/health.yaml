# Health for all of Runnel's kinds. Add the key to Argo CD's own argocd-cm, or join it to the one that is there.
apiVersion: v1
kind: ConfigMap
metadata: {name: argocd-cm, namespace: argocd}
data:
  resource.customizations: |
    "runnel.dev/*":
      health.lua: |
        local annotations = obj.metadata.annotations or {}
        if annotations["runnel.dev/paused"] == "true" then
          return {status = "Suspended", message = "The annotation runnel.dev/paused is set"}
        end

        if (obj.kind == "Sink" or obj.kind == "Source") and obj.spec.paused then
          return {status = "Suspended", message = "spec.paused is set"}
        end

        local status = obj.status or {}
        if status.observedGeneration == obj.metadata.generation then
          local health = {Ready = "Healthy", Reconciling = "Progressing", Stalled = "Degraded"}
          for _, condition in ipairs(status.conditions or {}) do
            if condition.status == "True" and (condition.reason == "QuorumLost" or condition.reason == "HeldBack") then
              return {status = "Degraded", message = condition.message}
            elseif condition.status == "True" and health[condition.type] then
              return {status = health[condition.type], message = condition.message}
            end
          end
        end
        return {status = "Progressing", message = "Waiting for the operator"}

//! What the pods that the operator makes have in common. They meet the `restricted` Pod Security Standard,
//! and OpenShift's `restricted-v2`.

use itertools::Itertools;
use runnel_crds::PodSettings;
use runnel_telemetry::LogFormat;
use serde_json::{Value, json};
use url::Url;

use crate::settings::Settings;

/// The user that the image runs as.
pub(crate) const IMAGE_USER: i64 = 65_532;

/// Builds a pod template from its `metadata` and `spec`. `wishes` is the resource's `pod` field.
pub(crate) fn template(
    metadata: Value,
    spec: Value,
    wishes: Option<&PodSettings>,
    settings: &Settings,
) -> Value {
    let mut template = json!({
        "metadata": {},
        "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": { "type": "RuntimeDefault" },
            },
        },
    });
    if !settings.is_openshift {
        let ids =
            json!({ "runAsUser": IMAGE_USER, "runAsGroup": IMAGE_USER, "fsGroup": IMAGE_USER });
        overlay(&mut template["spec"]["securityContext"], &ids);
    }
    overlay(&mut template["spec"], &spec);
    if let Some(wishes) = wishes {
        let wishes = json!(wishes);
        for field in ["labels", "annotations"] {
            overlay(&mut template["metadata"][field], &wishes[field]);
        }
        for field in ["affinity", "securityContext"] {
            overlay(&mut template["spec"][field], &wishes[field]);
        }
        for field in ["topologySpreadConstraints", "serviceAccountName"] {
            if !wishes[field].is_null() {
                template["spec"][field] = wishes[field].clone();
            }
        }
    }
    json_patch::merge(&mut template["metadata"], &metadata);
    template
}

/// Adds what every container has to `container`. A variable that it lists already keeps its place.
pub(crate) fn container(mut container: Value, settings: &Settings) -> Value {
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    container["securityContext"] = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": { "drop": ["ALL"] },
    });
    let own = container["env"].as_array().into_iter().flatten().cloned();
    container["env"] = own.chain([log_format_variable(settings)]).unique().collect();
    container
}

pub(crate) fn log_format_variable(settings: &Settings) -> Value {
    json!({ "name": LogFormat::VARIABLE, "value": settings.log_format.name() })
}

/// A variable with the value of one of the pod's own fields.
pub(crate) fn variable_from(name: &str, field_path: &str) -> Value {
    json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": field_path } } })
}

/// A volume of this `kind`, and its mount.
pub(crate) fn volume(name: &str, path: &str, kind: &str, source: Value) -> (Value, Value) {
    (json!({ "name": name, kind: source }), json!({ "name": name, "mountPath": path }))
}

pub(crate) fn secret_volume(name: &str, path: &str, secret: &str) -> (Value, Value) {
    volume(name, path, "secret", json!({ "secretName": secret, "defaultMode": 0o440 }))
}

/// A claim, mounted at the path of a `file://` URL.
pub(crate) fn volume_at_url(claim: &str, url: &str) -> Option<(Value, Value)> {
    let path = Url::parse(url).ok()?.to_file_path().ok()?;
    Some(volume("files", path.to_str()?, "persistentVolumeClaim", json!({ "claimName": claim })))
}

/// Each field of `fields` replaces that of `object`, whole.
fn overlay(object: &mut Value, fields: &Value) {
    for (name, value) in fields.as_object().into_iter().flatten() {
        object[name] = value.clone();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wishes_replace_defaults_but_not_the_operators_labels() {
        let wishes = json!({
            "labels": { "team": "iot", "owner": "me" },
            "affinity": { "nodeAffinity": {} },
            "securityContext": { "runAsUser": 7 },
            "serviceAccountName": "archiver",
        });
        let built = template(
            json!({ "labels": { "owner": "operator" } }),
            json!({ "affinity": { "podAntiAffinity": {} } }),
            Some(&serde_json::from_value(wishes).unwrap()),
            &Settings::for_tests(),
        );
        assert_eq!(built["metadata"]["labels"], json!({ "team": "iot", "owner": "operator" }));
        let spec = &built["spec"];
        assert_eq!(spec["affinity"], json!({ "podAntiAffinity": {}, "nodeAffinity": {} }));
        assert_eq!(spec["securityContext"]["runAsUser"], 7);
        assert_eq!(spec["securityContext"]["fsGroup"], IMAGE_USER);
        assert_eq!(spec["serviceAccountName"], "archiver");
    }

    /// `restricted-v2` refuses any user or group outside the namespace's range, and fills in those that are left out.
    #[test]
    fn openshift_is_left_to_pick_the_user_and_the_groups() {
        let settings = Settings { is_openshift: true, ..Settings::for_tests() };
        let built = template(
            json!({}),
            json!({ "containers": [container(json!({}), &settings)] }),
            None,
            &settings,
        );
        for field in ["runAsUser", "runAsGroup", "fsGroup", "seLinuxOptions"] {
            assert!(!built.to_string().contains(&format!("{field:?}")), "{field}");
        }
        assert_eq!(built["spec"]["securityContext"]["runAsNonRoot"], true);
    }
}

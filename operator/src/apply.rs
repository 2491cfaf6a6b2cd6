//! Applies a child object, but only if it differs from what is wanted. An idle cluster therefore
//! causes no writes to the API server.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, to_value, to_vec};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    error::Failure,
    names::{CLUSTER_LABEL, CONNECTOR_LABEL, FIELD_MANAGER},
    quantity::thousandths_in,
    resource::is_being_deleted,
    status::problem::Reason,
};

/// Holds a hash of the object that was last applied. Comparing fields would not notice that one has
/// been removed.
const APPLIED_HASH_ANNOTATION: &str = "runnel.dev/applied";

/// Returns the object as the API server now has it. Fails if an object of that name belongs to
/// someone else.
pub(crate) async fn apply<K>(mut child: K, client: &Client) -> Result<K, Failure>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
{
    let api = Api::<K>::namespaced(client.clone(), &child.namespace().unwrap_or_default());
    let name = child.name_any();
    let hash = xxh3_64(&to_vec(&child)?);
    child.annotations_mut().insert(APPLIED_HASH_ANNOTATION.into(), format!("{hash:016x}"));
    if let Some(live) = api.get_opt(&name).await? {
        // A forced apply would take over any object that has this name.
        let differs = |label: &&str| live.labels().get(*label) != child.labels().get(*label);
        if [CLUSTER_LABEL, CONNECTOR_LABEL].iter().any(differs)
            && live.owner_references() != child.owner_references()
        {
            let message = format!("{} {name} exists and belongs to something else", K::kind(&()));
            return Err(Failure::Refused(Reason::NameConflict.because(message)));
        }
        if includes(&to_value(&live)?, &to_value(&child)?) {
            return Ok(live);
        }
    }
    Ok(api.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(child)).await?)
}

/// Deletes the objects with these `labels` that belong to `owner`, apart from those named in `wanted`.
pub(crate) async fn delete_others<K>(
    labels: &str,
    wanted: &[String],
    owner: &impl Resource,
    client: &Client,
) -> kube::Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned,
{
    let api = Api::<K>::namespaced(client.clone(), &owner.namespace().unwrap_or_default());
    for child in api.list_metadata(&ListParams::default().labels(labels)).await? {
        let is_owned = child
            .owner_references()
            .iter()
            .any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref());
        if is_owned && !wanted.contains(&child.name_any()) && !is_being_deleted(&child) {
            api.delete(&child.name_any(), &DeleteParams::background()).await?;
        }
    }
    Ok(())
}

/// Whether `live` has every field of `wanted`. Equality would be too strict, because the API server
/// adds defaults, drops empty values and normalizes quantities.
fn includes(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, field)| match (key.as_str(), field) {
            ("requests" | "limits", Value::Object(amounts)) => {
                amounts.iter().all(|(name, quantity)| amount(&live[key][name]) == amount(quantity))
            }
            _ => includes(&live[key], field),
        }),
        Value::Array(items) => {
            let present = live.as_array().map_or(&[][..], Vec::as_slice);
            present.len() == items.len()
                && present.iter().zip(items).all(|(live, item)| includes(live, item))
        }
        _ => live == wanted,
    }
}

fn amount(quantity: &Value) -> Option<u128> {
    thousandths_in(quantity.as_str()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quantity_that_the_api_server_has_rewritten_needs_no_repair() {
        let requesting = |cpu, memory| json!({ "requests": { "cpu": cpu, "memory": memory } });
        assert!(includes(&requesting("500m", "1Gi"), &requesting("0.5", "1024Mi")));
        assert!(!includes(&requesting("500m", "1Gi"), &requesting("0.6", "1024Mi")));
    }

    #[test]
    fn a_default_needs_no_repair_and_an_edit_does() {
        let wanted = json!({ "ports": [{ "port": 1 }], "args": ["serve"], "tolerations": [] });
        let live =
            |port, args| json!({ "ports": [{ "port": port, "protocol": "TCP" }], "args": args });
        assert!(includes(&live(1, json!(["serve"])), &wanted));
        assert!(!includes(&live(2, json!(["serve"])), &wanted));
        assert!(!includes(&live(1, json!(["serve", "--more"])), &wanted));
        assert!(!includes(&live(1, json!(null)), &wanted));
    }
}

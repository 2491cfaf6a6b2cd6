//! Making a child what it should be, with no write if it already is.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, to_value, to_vec};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    controller::Failure,
    names::{CLUSTER_LABEL, FIELD_MANAGER},
    quantity::thousandths_in,
    status::Reason,
};

/// A hash of what was last applied. Nothing else would show that a field is no longer wanted.
const APPLIED: &str = "runnel.dev/applied";

pub(super) async fn apply<K>(mut child: K, client: &Client) -> Result<K, Failure>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
{
    let api = Api::<K>::namespaced(client.clone(), &child.namespace().unwrap_or_default());
    let (name, hash) = (child.name_any(), xxh3_64(&to_vec(&child)?));
    child.annotations_mut().insert(APPLIED.into(), format!("{hash:016x}"));
    if let Some(live) = api.get_opt(&name).await? {
        // Applying by force would take over whatever has the name.
        if live.labels().get(CLUSTER_LABEL) != child.labels().get(CLUSTER_LABEL)
            && live.owner_references() != child.owner_references()
        {
            let message = format!("{} {name} exists and is not this cluster's", K::kind(&()));
            return Err(Failure::Refused(Reason::NameConflict.because(message)));
        }
        if includes(&to_value(&live)?, &to_value(&child)?) {
            return Ok(live);
        }
    }
    Ok(api.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(child)).await?)
}

/// The API server adds defaults to an object, and leaves out what is empty.
fn includes(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, field)| match (key.as_str(), field) {
            ("requests" | "limits", Value::Object(amounts)) => {
                amounts.iter().all(|(name, it)| amount(&live[key][name]) == amount(it))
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
        let asks = |cpu, memory| json!({ "requests": { "cpu": cpu, "memory": memory } });
        assert!(includes(&asks("500m", "1Gi"), &asks("0.5", "1024Mi")));
        assert!(!includes(&asks("500m", "1Gi"), &asks("0.6", "1024Mi")));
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

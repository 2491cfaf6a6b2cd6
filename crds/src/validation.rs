//! Patterns and CEL rules that the schemas of several kinds share.

use kube::core::Rule;

/// A reference to a StorageCluster: `name` or `namespace/name`.
pub(crate) const CLUSTER_PATTERN: &str = "^([a-z0-9-]+/)?[a-z0-9-]+$";
/// A Secret's name becomes part of a URL on the API server, where a slash could reach another
/// namespace.
pub(crate) const SECRET_PATTERN: &str = "^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$";
/// A user's name has no colon, which separates it from the password in Basic authentication.
pub(crate) const USER_PATTERN: &str = "^[^:]+$";

/// A rule, to put on a field, that rejects any change of its value.
pub(crate) fn immutable(field: &str) -> Rule {
    Rule::new("self == oldSelf").message(&*immutable_message(field))
}

/// A rule, to put on the parent of an optional field, that also rejects adding or removing it.
/// Kubernetes does not run a rule on the field itself in those two cases.
pub(crate) fn immutable_if_set(field: &str) -> Rule {
    let new = format!("self.{field}");
    let old = format!("oldSelf.{field}");
    Rule::new(format!("has({new}) == has({old}) && (!has({new}) || {new} == {old})"))
        .message(&*immutable_message(field))
}

fn immutable_message(field: &str) -> String {
    format!("{field} cannot change; make a new resource instead")
}

/// A rule for a kind whose name goes into labels, and into the names of pods.
pub(crate) fn child_name_rule() -> Rule {
    Rule::new("self.metadata.name.matches('^[a-z0-9-]{1,52}$')")
        .message("metadata.name also names pods: use no dots, and keep to 52 characters")
}

/// A rule for an object with the fields `url` and `volumeClaim`.
pub(crate) fn volume_claim_rule() -> Rule {
    Rule::new("self.url.startsWith('file:') == has(self.volumeClaim)").message(
        "a file:// URL needs a volumeClaim, or the files would go with the pod; an s3:// URL takes none",
    )
}

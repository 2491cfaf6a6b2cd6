//! Helm named templates that list the attached kinds, so that no hand-written template has to.

use super::schema::{KindSchema, NOTICE};

/// The templates for the RBAC rules of `charts/runnel-operator`.
pub(super) fn for_operator(kinds: &[KindSchema]) -> String {
    let resources = |suffix: &str| {
        let names = attached(kinds).map(|kind| format!("{}{suffix}", kind.plural));
        names.collect::<Vec<_>>().join(", ")
    };
    comment(NOTICE)
        + &define("runnel-operator.attachedResources", &resources(""))
        + &define("runnel-operator.attachedStatuses", &resources("/status"))
}

/// The template for `charts/runnel`: a YAML map from each kind to its key in the values.
pub(super) fn for_cluster(kinds: &[KindSchema]) -> String {
    let entries = attached(kinds).map(|kind| format!("{}: {}", kind.name, kind.values_key()));
    comment(NOTICE) + &define("runnel.attachedKinds", &entries.collect::<Vec<_>>().join("\n"))
}

fn attached(kinds: &[KindSchema]) -> impl Iterator<Item = &KindSchema> {
    kinds.iter().filter(|kind| kind.is_attached())
}

fn comment(text: &str) -> String {
    format!("{{{{/* {text} */}}}}\n")
}

fn define(name: &str, body: &str) -> String {
    format!("\n{{{{- define {name:?} -}}}}\n{body}\n{{{{- end }}}}\n")
}

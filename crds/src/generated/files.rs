//! The list of generated files.

use kube::ResourceExt;

use super::{
    chart_helpers, chart_values, definitions, reference,
    schema::{KindSchema, NOTICE},
};
use crate::yaml;

/// Returns each generated file's path from the root of the repository, and its text.
pub fn generated_files() -> Result<Vec<(&'static str, String)>, serde_saphyr::SerializeError> {
    let crds = definitions::all();
    let kinds: Vec<_> = crds.iter().map(KindSchema::of).collect();
    let mut plain = String::new();
    let mut for_chart = String::new();
    for mut crd in crds {
        plain += &yaml::document(&crd)?;
        // Deleting a CRD deletes its resources, so uninstalling the operator must leave the CRDs.
        crd.annotations_mut().insert("helm.sh/resource-policy".into(), "keep".into());
        crd.annotations_mut()
            .insert("argocd.argoproj.io/sync-options".into(), "Prune=false,Delete=false".into());
        for_chart += &yaml::document(&crd)?;
    }
    Ok(vec![
        ("crds/runnel.dev.yaml", format!("# {NOTICE}\n{plain}")),
        (
            "charts/runnel-operator/templates/crds.yaml",
            format!("{{{{- if .Values.crds.install }}}}\n# {NOTICE}\n{for_chart}{{{{- end }}}}\n"),
        ),
        ("charts/runnel-operator/templates/_kinds.tpl", chart_helpers::for_operator(&kinds)),
        ("charts/runnel/templates/_kinds.tpl", chart_helpers::for_cluster(&kinds)),
        ("charts/runnel/values.schema.json", format!("{:#}\n", chart_values::schema(&kinds))),
        ("docs/reference.md", reference::page(&kinds)),
    ])
}

use std::{fs, path::Path};

use runnel_crds::{Declared, Document, attached_kind_names, generated_files, read_manifest};
use runnel_proto::declare_request::Declaration;

const TOPIC: &str = "apiVersion: runnel.dev/v1alpha1\nkind: Topic\nmetadata: {name: july}\n";

#[test]
fn the_committed_definitions_are_current() {
    for (path, text) in generated_files().unwrap() {
        let committed =
            fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path));
        assert!(
            committed.unwrap() == text,
            "{path} is stale: run `cargo run -p runnel-crds --example generate`"
        );
    }
}

#[test]
fn the_chart_has_example_values_for_every_attached_kind() {
    let values = include_str!("../../charts/runnel/values.yaml").to_lowercase();
    for kind in attached_kind_names() {
        let key = format!("\n{}s: {{}}\n", kind.to_lowercase());
        assert!(values.contains(&key), "add {kind} to charts/runnel/values.yaml");
    }
}

#[test]
fn an_unknown_kind_is_answered_with_every_known_one() {
    let error = read_manifest(&TOPIC.replace("Topic", "Unknown")).unwrap_err().to_string();
    assert!(error.contains("this version knows StorageCluster, Stream, "), "{error}");
    assert!(attached_kind_names().iter().all(|kind| error.contains(kind)), "{error}");
}

/// A list is applied as a whole, so a GitOps tool would report a default inside one as drift.
#[test]
fn nothing_inside_a_list_has_a_default() {
    let files = generated_files().unwrap();
    let (_, definitions) = files.iter().find(|(path, _)| path.ends_with("dev.yaml")).unwrap();
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let lines: Vec<_> = definitions.lines().collect();
    let lists = lines.iter().enumerate().filter(|(_, line)| line.trim() == "items:");
    let inside: Vec<_> = lists
        .flat_map(|(at, list)| {
            lines[at + 1..].iter().take_while(move |line| indentation(line) > indentation(list))
        })
        .collect();
    assert!(inside.iter().any(|line| line.trim() == "privileges:"));
    assert_eq!(inside.iter().find(|line| line.trim().starts_with("default:")), None);
}

#[test]
fn a_topic_keeps_dates_and_large_integers_as_they_were_written() {
    let text = format!("{TOPIC}spec: {{startTime: 2013-07-01, endTime: 1732924800000}}");
    let documents = read_manifest(&text).unwrap();
    let [Document::Resource(declared)] = &documents[..] else { panic!("not one resource") };
    let Declared { declaration: Declaration::Topic(topic), .. } = &**declared else {
        panic!("not a topic")
    };
    assert_eq!(topic.parameters["start-time"], "2013-07-01");
    assert_eq!(topic.parameters["end-time"], "1732924800000");
}

#[test]
fn a_manifest_saved_on_windows_reads_the_same() {
    let saved = format!("\u{feff}---\n# topics\n---\n{TOPIC}---\n").replace('\n', "\r\n");
    assert_eq!(read_manifest(&saved).unwrap(), read_manifest(TOPIC).unwrap());
}

#[test]
fn faults_name_the_object_and_the_field() {
    for (text, message) in [
        (format!("{TOPIC}spec: {{tabel: weather}}"), r#"Topic july: unknown field "spec.tabel""#),
        (
            format!("{TOPIC}spec: {{mode: lively}}"),
            "Topic july: spec.mode: unknown variant `lively`",
        ),
        (format!("{TOPIC}spec: 5"), "Topic july: spec: invalid type"),
        (TOPIC.replace("Topic", "Topik"), "Topik july: this version knows"),
        ("just text".into(), "needs apiVersion, kind and metadata.name"),
        ("kind: [".into(), "line 1"),
        ("[".repeat(100_000), "limit"),
    ] {
        let error = read_manifest(&text).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

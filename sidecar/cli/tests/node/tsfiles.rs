//! Saving TsFiles with `runnel consume --save-dir`. The e2e suite reads what is in them.

use std::fs;

use crate::support::*;

const FILES: &str = "'format' = 'SubscriptionTsFileHandler'";

#[test]
fn save_dir_takes_each_row_once_under_names_that_stay_in_it() {
    let node = TestNode::start();
    let folder = tempfile::tempdir().unwrap();
    node.sql(&format!("CREATE TOPIC files WITH ({FILES}, 'mode' = 'live'); CREATE TOPIC records"));
    let backup = folder.path().join("new/backup");
    let save = |topic| {
        let flags = [
            "--topic",
            topic,
            "--group",
            "g",
            "--idle",
            "0s",
            "--save-dir",
            backup.to_str().unwrap(),
        ];
        node.run(&[&["consume"][..], &flags].concat(), "")
    };
    save("records").fails_with("--save-dir is for TsFiles");
    node.run(&["consume", "--topic", "files", "--group", "g"], "")
        .fails_with("--save-dir is for TsFiles");
    assert!(node.sql("SHOW SUBSCRIPTIONS DETAILS").is_empty());

    for csv in ["time,n\n1,1\n2,2\n", "time,n\n3,3\n"] {
        node.run(&["write", "db./../é"], csv).rows();
        assert_eq!(column(&save("files").rows(), "rows"), [csv.lines().count() as i64 - 1]);
    }
    let names = sorted(
        fs::read_dir(&backup)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    );
    assert_eq!(names.len(), 2);
    assert!(
        names[1].starts_with("db.%2F..%2F%C3%A9-0-00000000000000000002-")
            && names[1].ends_with(".tsfile")
    );
}

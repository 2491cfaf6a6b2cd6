//! How files are delivered. The e2e suite reads what is in them.

use std::{fs, sync::Arc, time::Duration};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use runnel_client::{Message, Reason};

use crate::support::*;

const FILES: &str = "'format' = 'SubscriptionTsFileHandler'";

fn offsets(files: &[Message]) -> Vec<Vec<u64>> {
    files.iter().map(|file| file.offsets().collect()).collect()
}

#[tokio::test]
async fn repeats_go_into_a_further_file_that_is_committed_on_its_own() {
    let node = TestNode::with_stream(1);
    node.write([numbers([1, 1, 2, 99]), numbers([2, 3, 1])]).await;
    node.sql(&format!("CREATE TOPIC t WITH ({FILES}, 'end-time' = '50')"));
    let mut consumer = node.consumer("g", "t").await;
    let files = poll(&mut consumer).await;
    assert_eq!(offsets(&files), [vec![0, 2, 5], vec![1, 4], vec![6]]);

    assert_eq!(consumer.commit_first(&files[0], 1).await.unwrap_err().reason(), Reason::Invalid);
    consumer.commit(&files[..1]).await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(offsets(&drain(&mut node.consumer("g", "t").await).await), [vec![1, 4], vec![6]]);
    assert_eq!(node.subscription("g")["State"], "Completed");
}

#[tokio::test]
async fn rows_that_all_repeat_take_several_polls_and_none_is_lost() {
    let node = TestNode::with_stream(1);
    node.write([numbers([7; 1_500])]).await;
    node.sql(&format!("CREATE TOPIC t WITH ({FILES})"));
    let files = drain(&mut node.consumer("g", "t").await).await;
    assert!(files.iter().flat_map(Message::offsets).eq(0..1_500));
    assert_eq!(node.subscription("g")["RedeliveredRows"], 0);
}

#[tokio::test]
async fn many_devices_with_many_fields_do_not_make_a_huge_file() {
    let node = TestNode::with_stream(1);
    let devices: ArrayRef =
        Arc::new(StringArray::from_iter_values((0..1_000).map(|n| n.to_string())));
    let flags: ArrayRef = Arc::new(BooleanArray::from(vec![true; 1_000]));
    let fields = (0..100).map(|n| (format!("{n:0>100}"), flags.clone()));
    node.write([RecordBatch::try_from_iter(fields.chain([("device".into(), devices)])).unwrap()])
        .await;
    node.sql(&format!("CREATE TOPIC t WITH ({FILES})"));

    let files = drain(&mut node.consumer("g", "t").await).await;
    assert!(files.iter().flat_map(Message::offsets).eq(0..1_000));
    assert!(files.iter().all(|file| file.tsfile().unwrap().len() < 17 << 20));
}

#[tokio::test]
async fn a_live_topics_file_closes_by_size_or_else_by_age() {
    let node = TestNode::with_stream(1);
    node.sql(&format!("CREATE TOPIC t WITH ({FILES}, 'mode' = 'live')"));
    node.write((0..10).map(|batch| numbers(batch * 50_000..(batch + 1) * 50_000))).await;
    let mut consumer = node.consumer("g", "t").await;
    let files = drain(&mut consumer).await;
    assert_eq!(files.iter().map(Message::row_count).collect::<Vec<_>>(), [400_000, 100_000]);
    assert!(consumer.poll(Duration::ZERO).await.unwrap().unwrap().is_idle());
}

#[test]
fn save_dir_takes_each_row_once_under_names_that_stay_in_it() {
    let (node, folder) = (TestNode::start(), tempfile::tempdir().unwrap());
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
        fs::read_dir(&backup).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()),
    );
    assert_eq!(names.len(), 2);
    assert!(
        names[1].starts_with("db.%2F..%2F%C3%A9-0-00000000000000000002-")
            && names[1].ends_with(".tsfile")
    );
}

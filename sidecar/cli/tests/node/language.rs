//! Runs Tektite's published examples.

use crate::support::*;

/// The snippets are exactly as Tektite's guide to persistence prints them, typos included.
#[test]
fn published_snippets_run_as_pasted() {
    let node = TestNode::start();
    let write = |name: &str, csv: &str| node.run(&["write", name], csv).rows();
    let sales = |rows: &str| write("db.sales", &format!("time,country,city,amount\n{rows}"));
    let readings = |rows: &str| {
        write(
            "db.sensor_readings",
            &format!("event_time,sensor_id,temperature,country,area\n{rows}"),
        )
    };
    sales("0,FR,Paris,1");
    readings("0,old,1,FR,north");
    node.sql("my-stream := sales -> (filter by by country = \"UK\")");
    node.try_sql("(scan all from my-stream)").fails_with("not stored");
    for snippet in [
        "delete(my-stream)",
        "my-stream := sales ->\n    (filter by by country = \"UK\") -->\n    (store stream)",
        "my-topic := (topic partitions=16)\n\nexposed-sales := sales -> (kafka out)",
        "my-agg := sales ->\n    (aggregate count(amount), max(amount) by country, city)",
        "latest_sensor_readings := sensor_readings ->\n    (store table by sensor_id)",
        "overall_latest_sensor_reading := sensor_readings ->\n    (partition by const partitions = 1) ->\n    (store table)",
    ] {
        node.sql(snippet);
    }
    sales("1,UK,Leeds,5\n2,FR,Nice,6\n3,UK,Leeds,7");
    readings("1,sensor34567,20.5,UK,north\n2,sensor34567,21.5,UK,north\n3,other,9,FR,south");
    for (query, expected) in [
        ("(scan all from my-stream)", "1,1,UK,Leeds,5 3,3,UK,Leeds,7"),
        ("(scan all from my-topic)", ""),
        ("(scan all from exposed-sales) -> (project city)", "1,Leeds 2,Nice 3,Leeds"),
        ("(scan all from my-agg)", "2,FR,Nice,1,6 3,UK,Leeds,2,7"),
        (
            "(scan all from latest_sensor_readings) -> (filter by country = \"UK\")",
            "2,sensor34567,21.5,UK,north",
        ),
        ("(get \"sensor34567\" from latest_sensor_readings)", "2,sensor34567,21.5,UK,north"),
        ("(scan all from overall_latest_sensor_reading)", "3,other,9,FR,south"),
    ] {
        node.await_lines(query, expected);
    }
}

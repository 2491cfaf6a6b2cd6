use crate::support::*;

#[test]
fn a_row_meets_all_that_was_written_to_the_table_before_it() {
    let node = TestNode::start();
    node.declare_source("sites", "partitions: 3");
    node.declare_source("src", "partitions: 2");
    node.sql("by_site := sites -> (partition by n partitions 2) -> (store table by site)
        t := (join src with table by_site by site *= site) -> (project l_id, r_n) -> (store stream)");
    for n in 1..=5 {
        node.write_source("sites", &format!("0,d{n},s{n},{n}"));
        node.write_source("src", &format!("{n},a,s{n},0"));
    }
    node.run(&["write", "db.sites"], "time,id,site,n,note\n0,d,wider,6,new\n").rows();
    node.write_source("src", "6,b,wider,0 7,c,unknown,0 8,d,,0");
    node.await_lines(
        "(scan all from t) -> (sort by time) -> (project r_n)",
        "1,1 2,2 3,3 4,4 5,5 6,6 7,null 8,null",
    );
    node.try_sql("delete(by_site)").fails_with("is read by db.t");
}

#[test]
fn an_outer_join_of_streams_pads_once_both_have_moved_on() {
    let mut node = TestNode::start();
    node.declare_source("l", "");
    node.declare_source("r", "");
    node.sql(
        "t := (join l with r by site *= site within = 5s) -> (project l_n, r_n) -> (store stream)",
    );
    node.write_source("l", "1000,a,north,1 2000,a,south,2 3000,a,,3 60000,a,west,4");
    node.await_pipelines();
    node.restart();
    node.write_source("r", "6000,b,north,10");
    node.await_lines("(scan all from t)", "0,6000,1,10");
    node.write_source("r", "7000,b,south,20 60000,b,east,0");
    node.await_lines("(scan all from t)", "0,6000,1,10 1,7000,2,20 2,3000,3,null");
}

#[tokio::test]
async fn a_join_that_multiplies_its_rows_takes_bounded_steps() {
    let node = TestNode::with_stream(1);
    node.sql(
        "t := (join rows with rows by device = device within 1h) -> (aggregate count(*) as pairs)",
    );
    node.write([numbers(0..1_400)]).await;
    node.await_lines("(scan all from t)", "1399,280000");
}

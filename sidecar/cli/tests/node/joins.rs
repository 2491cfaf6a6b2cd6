//! A join's state across a restart. `runnel-pipeline` tests the logic of joins.

use crate::support::*;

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
    node.await_lines("(scan all from t)", "0,6000,1,10,false");
    node.write_source("r", "7000,b,south,20 60000,b,east,0");
    node.await_lines(
        "(scan all from t)",
        "0,6000,1,10,false 1,7000,2,20,false 2,3000,3,null,false",
    );
}

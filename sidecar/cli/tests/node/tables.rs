//! Retention of pipelines' outputs, which takes the node's cleanup as well as its pipelines.

use crate::support::*;

#[test]
fn rows_of_outputs_expire_and_stay_expired() {
    let node = TestNode::start();
    node.declare_source("src", "");
    let pipeline = |retention: &str| {
        let definition = format!(
            "sums := src -> (aggregate sum(n) by id retention {retention})  copy := src -> (store stream retention {retention})"
        );
        node.pipeline("p", &definition, "").rows()
    };
    pipeline("1d");
    node.write_source("src", "1,a,x,1 2,b,x,2");
    node.await_lines("(scan all from sums)", "1,a,1 2,b,2");
    node.await_pipelines();
    pipeline("1ms");
    node.await_lines("(scan all from sums) (get 'a' from sums) (scan all from copy)", "");
    pipeline("1d");
    node.write_source("src", "3,a,x,4");
    node.await_lines("(scan all from sums) (scan all from copy)", "3,a,4 2,3,a,x,4");
}

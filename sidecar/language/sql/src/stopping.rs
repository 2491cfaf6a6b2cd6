//! Lets a query be stopped in the middle of a join, which could otherwise compare rows for hours
//! without giving up its thread.

use std::sync::{Arc, Weak};

use datafusion::{
    common::{
        Result,
        tree_node::{Transformed, TransformedResult, TreeNode},
    },
    logical_expr::LogicalPlan,
    physical_plan::{ExecutionPlan, coop::CooperativeExec},
};

use crate::functions::while_wanted;

/// For a join that finds no matches, and so gives no batch. The plan must be optimized already, since
/// this hides the joins' conditions.
pub(crate) fn check_in_joins(plan: LogicalPlan, owner: &Weak<()>) -> Result<LogicalPlan> {
    let check = |mut node| {
        if let LogicalPlan::Join(join) = &mut node {
            join.filter =
                join.filter.take().map(|filter| while_wanted(owner.clone()).call(vec![filter]));
        }
        Ok(Transformed::yes(node))
    };
    plan.transform_up_with_subqueries(check).data()
}

/// For a join that gives many batches for each that it reads.
pub(crate) fn yield_after_joins(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap = |node: Arc<dyn ExecutionPlan>| match node.name().ends_with("JoinExec") {
        true => Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as _)),
        false => Ok(Transformed::no(node)),
    };
    plan.transform_up(wrap).data()
}

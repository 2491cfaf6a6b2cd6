//! Lets a query be stopped in the middle of a join or a window, which could otherwise compare rows for
//! hours without giving up its thread.

use std::{
    hash::{Hash, Hasher},
    sync::{Arc, Weak},
};

use arrow::{
    array::ArrayRef,
    datatypes::{DataType, FieldRef},
};
use datafusion::{
    common::{
        Result, ScalarValue,
        tree_node::{Transformed, TransformedResult, TreeNode},
    },
    logical_expr::{
        Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LogicalPlan, Signature,
        WindowFunctionDefinition, function::AccumulatorArgs,
    },
    physical_plan::{ExecutionPlan, coop::CooperativeExec},
};

use crate::functions::{check_wanted, while_wanted};

/// For a join that finds no matches, and a window whose every row takes long. Neither gives a batch
/// meanwhile. The plan must be optimized already, since this hides the joins' conditions.
pub(crate) fn add_checks(plan: LogicalPlan, owner: &Weak<()>) -> Result<LogicalPlan> {
    let check_call = |mut expr| {
        if let Expr::WindowFunction(call) = &mut expr
            && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
        {
            *function =
                Arc::new(Stoppable { inner: function.clone(), owner: owner.clone() }.into());
        }
        Ok(Transformed::yes(expr))
    };
    let check = |node| match node {
        LogicalPlan::Join(mut join) => {
            join.filter = join.filter.map(|filter| while_wanted(owner.clone()).call(vec![filter]));
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        LogicalPlan::Window(_) => node.map_expressions(|expr| expr.transform_up(check_call)),
        _ => Ok(Transformed::no(node)),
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

/// An aggregate, or its accumulator, that gives no more results once the query's `owner` is gone.
#[derive(Debug)]
struct Stoppable<T> {
    inner: T,
    owner: Weak<()>,
}

impl Stoppable<Arc<AggregateUDF>> {
    fn around(&self, inner: Box<dyn Accumulator>) -> Box<dyn Accumulator> {
        Box::new(Stoppable { inner, owner: self.owner.clone() })
    }
}

impl AggregateUDFImpl for Stoppable<Arc<AggregateUDF>> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.inner.return_field(arguments)
    }

    fn default_value(&self, kind: &DataType) -> Result<ScalarValue> {
        self.inner.default_value(kind)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.around(self.inner.accumulator(arguments)?))
    }

    fn create_sliding_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn Accumulator>> {
        Ok(self.around(self.inner.create_sliding_accumulator(arguments)?))
    }
}

impl Accumulator for Stoppable<Box<dyn Accumulator>> {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        check_wanted(&self.owner)?;
        self.inner.evaluate()
    }

    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(columns)
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(columns)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }
}

impl<T: PartialEq> PartialEq for Stoppable<T> {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl<T: Eq> Eq for Stoppable<T> {}

impl<T: Hash> Hash for Stoppable<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}

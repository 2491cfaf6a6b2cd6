//! Keeps a short statement from making a huge plan, or huge text. DataFusion accounts for neither.

use std::{collections::HashMap, sync::Arc};

use arrow::datatypes::{DataType, FieldRef};
use datafusion::{
    common::{
        Result, exec_err, plan_err,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{
        ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
        ScalarUDFImpl, Signature, Volatility,
    },
};
use runnel_expression::most_text_bytes;
use runnel_model::limits;

/// The functions whose result can be many times the size of any argument.
const GROWING: [&str; 9] = [
    "concat",
    "concat_ws",
    "lpad",
    "overlay",
    "regexp_replace",
    "repeat",
    "replace",
    "rpad",
    "to_char",
];
/// The functions that the optimizer turns into a `CASE`, which repeats their arguments.
const REPEATING: [&str; 3] = ["coalesce", "nvl", "nvl2"];

/// Fails if inlining the plan's projections would make too large an expression, as a filter that is
/// pushed down through them does.
pub(crate) fn check_terms(plan: &LogicalPlan) -> Result<()> {
    terms_by_column(plan).map(drop)
}

/// The terms that compute each of the plan's columns, by its name.
fn terms_by_column(plan: &LogicalPlan) -> Result<HashMap<String, usize>> {
    let mut terms = HashMap::<String, usize>::new();
    for input in plan.inputs() {
        let of_input = terms_by_column(input)?;
        // A union names its columns by position.
        let renamed = input
            .schema()
            .fields()
            .iter()
            .zip(plan.schema().fields())
            .filter(|_| matches!(plan, LogicalPlan::Union(_)));
        let renamed: Vec<_> = renamed
            .filter_map(|(old, new)| Some((new.name().clone(), *of_input.get(old.name())?)))
            .collect();
        for (name, count) in of_input.into_iter().chain(renamed) {
            terms.entry(name).and_modify(|known| *known = count.max(*known)).or_insert(count);
        }
    }
    plan.apply_subqueries(|subquery| check_terms(subquery).map(|()| TreeNodeRecursion::Continue))?;
    plan.apply_expressions(|expr| count_terms(expr, &terms).map(|_| TreeNodeRecursion::Continue))?;
    let LogicalPlan::Projection(projection) = plan else { return Ok(terms) };
    let columns = projection.schema.fields().iter().zip(&projection.expr);
    columns.map(|(field, expr)| Ok((field.name().clone(), count_terms(expr, &terms)?))).collect()
}

fn count_terms(expr: &Expr, columns: &HashMap<String, usize>) -> Result<usize> {
    let mut count = 1;
    expr.apply_children(|child| {
        count += count_terms(child, columns)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    let count = match expr {
        Expr::Column(column) => columns.get(&column.name).copied().unwrap_or(1),
        Expr::Between(_) => 2 * count,
        Expr::ScalarFunction(call) if REPEATING.contains(&call.name()) => 2 * count,
        _ => count,
    };
    match count <= limits::SQL_TERMS {
        true => Ok(count),
        false => plan_err!(
            "an expression is over the limit of {} terms once its subqueries are expanded",
            limits::SQL_TERMS
        ),
    }
}

/// Makes a function fail before it returns too much text, if it ever could.
pub(crate) fn bounded(function: &Arc<ScalarUDF>) -> Option<Arc<ScalarUDF>> {
    let signature = Signature::variadic_any(Volatility::Immutable);
    GROWING
        .contains(&function.name())
        .then(|| Arc::new(Bounded { function: function.clone(), signature }.into()))
}

pub(crate) fn check_text_bytes(bytes: usize) -> Result<()> {
    match bytes <= limits::SQL_TEXT_BYTES {
        true => Ok(()),
        false => exec_err!(
            "an expression would make over the limit of {} of text for one batch of rows",
            limits::size(limits::SQL_TEXT_BYTES)
        ),
    }
}

/// Its arguments must have been coerced for `function` already.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    function: Arc<ScalarUDF>,
    signature: Signature,
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        check_text_bytes(most_text_bytes(self.name(), &call.args, call.number_rows))?;
        self.function.invoke_with_args(call)
    }
}

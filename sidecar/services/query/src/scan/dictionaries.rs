//! Lets an aggregate group by the dictionaries in which blocks keep tags. It then hashes each distinct
//! string of a block once, and not once for each row.

use std::{collections::HashSet, sync::Arc};

use arrow::datatypes::{DataType, Field};
use datafusion::{
    common::{
        Column, DFSchema, Result,
        tree_node::{Transformed, TransformedResult, TreeNode},
    },
    datasource::{provider_as_source, source_as_provider},
    logical_expr::{Aggregate, Expr, LogicalPlan, Projection, TableScan, cast},
};

use super::source::Source;

/// The plan must be optimized already, so that each scan has only the columns that are used.
pub(crate) fn group_by_dictionaries(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| match &node {
        LogicalPlan::Aggregate(aggregate) => {
            Ok(with_dictionaries(aggregate)?.map_or(Transformed::no(node), Transformed::yes))
        }
        _ => Ok(Transformed::no(node)),
    };
    plan.transform_up_with_subqueries(rewrite).data()
}

/// `None` unless a key of the aggregate comes straight from a scan, and is used for nothing else.
fn with_dictionaries(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let columns = aggregate.group_expr.iter().filter_map(Expr::try_as_col);
    let mut keys: HashSet<_> = columns.map(|column| &*column.name).collect();
    let whole = LogicalPlan::Aggregate(aggregate.clone());
    let mut node = &whole;
    let scan = loop {
        for computed in node.expressions().iter().filter(|expr| expr.try_as_col().is_none()) {
            for used in computed.column_refs() {
                keys.remove(&*used.name);
            }
        }
        node = match node {
            LogicalPlan::Aggregate(own) if std::ptr::eq(node, &whole) => &own.input,
            LogicalPlan::Filter(filter) => &filter.input,
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::TableScan(scan) => break scan,
            _ => return Ok(None),
        };
    };
    let provider = source_as_provider(&scan.source)?;
    let Some(source) = provider.downcast_ref::<Source>() else { return Ok(None) };
    let source = provider_as_source(Arc::new(source.with_dictionaries(&keys)));
    let schema = source.schema();
    if schema == scan.source.schema() {
        return Ok(None);
    }
    let projected = match &scan.projection {
        Some(columns) => schema.project(columns)?,
        None => schema.as_ref().clone(),
    };
    let projected_schema =
        DFSchema::try_from_qualified_schema(scan.table_name.clone(), &projected)?.into();
    let scan = TableScan { source, projected_schema, ..scan.clone() };
    let retype = |node| match node {
        LogicalPlan::TableScan(_) => Ok(Transformed::yes(LogicalPlan::TableScan(scan.clone()))),
        other => other.recompute_schema().map(Transformed::yes),
    };
    as_plain_strings(whole.transform_up(retype)?.data).map(Some)
}

fn as_plain_strings(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plain = |(table, field): (Option<&_>, &Arc<Field>)| {
        let column = Expr::from(Column::from((table, field)));
        match field.data_type() {
            DataType::Dictionary(_, values) => {
                cast(column, (**values).clone()).alias_qualified(table.cloned(), field.name())
            }
            _ => column,
        }
    };
    let columns = plan.schema().iter().map(plain).collect();
    Projection::try_new(columns, plan.into()).map(LogicalPlan::Projection)
}

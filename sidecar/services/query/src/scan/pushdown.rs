//! Finds what the filters of a `SELECT` say of the rows that need to be read.
//!
//! The filters still run on the rows that are read, so a bound may be too wide, but never too narrow.

use std::{cmp::Ordering, collections::HashMap, ops::RangeInclusive};

use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::DataType,
};
use datafusion::{
    common::ScalarValue,
    logical_expr::{BinaryExpr, Expr, Operator, expr::InList},
};
use itertools::Itertools;
use runnel_catalog::Stream;
use runnel_error::Result;
use runnel_language::KeyRange;
use runnel_model::{EVENT_TIME, Name, PartitionId, Schema};
use runnel_partitions::IpcBatch;

/// A longer list is cheaper to look a row up in, than to compare the row with.
const MAX_COMPARED_VALUES: usize = 8;
/// With more keys than this, few partitions could be left out.
const MAX_PARTITION_KEYS: usize = 1_024;

/// What each column may hold, by its name. Values have the column's type, and none is null.
#[derive(Default)]
pub(super) struct Bounds(HashMap<String, Bound>);

/// Both ends are inclusive.
#[derive(Default)]
struct Bound {
    least: Option<ScalarValue>,
    greatest: Option<ScalarValue>,
    /// All the values, if a filter lists them.
    listed: Option<Vec<ScalarValue>>,
}

impl Bounds {
    /// A row must pass all the `filters`.
    pub(super) fn of(filters: &[Expr], schema: &Schema) -> Self {
        let mut bounds = Self::default();
        for filter in filters {
            if let Some((name, mut values)) = listed(filter, schema) {
                values.sort_by(|one, other| one.partial_cmp(other).unwrap_or(Ordering::Equal));
                values.dedup();
                let bound = Bound {
                    least: values.first().cloned(),
                    greatest: values.last().cloned(),
                    listed: Some(values),
                };
                bounds.0.insert(name.into(), bound);
            } else if let Some((name, operator, value)) = comparison(filter, schema) {
                let bound = bounds.0.entry(name.into()).or_default();
                match operator {
                    Operator::Gt | Operator::GtEq
                        if bound.least.as_ref().is_none_or(|least| value > *least) =>
                    {
                        bound.least = Some(value)
                    }
                    Operator::Lt | Operator::LtEq
                        if bound.greatest.as_ref().is_none_or(|greatest| value < *greatest) =>
                    {
                        bound.greatest = Some(value)
                    }
                    _ => {}
                }
            }
        }
        bounds
    }

    pub(super) fn times(&self) -> RangeInclusive<i64> {
        let nanos = |value: &Option<ScalarValue>| match value {
            Some(ScalarValue::TimestampNanosecond(nanos, _)) => *nanos,
            _ => None,
        };
        let bound = self.0.get(EVENT_TIME);
        let least = bound.and_then(|bound| nanos(&bound.least)).unwrap_or(i64::MIN);
        least..=bound.and_then(|bound| nanos(&bound.greatest)).unwrap_or(i64::MAX)
    }

    /// The short lists of values, each as a batch of its one column.
    pub(super) fn short_lists(&self) -> Vec<IpcBatch> {
        let list = |(name, bound): (&String, &Bound)| {
            let values =
                bound.listed.clone().filter(|values| values.len() <= MAX_COMPARED_VALUES)?;
            RecordBatch::try_from_iter([(name, ScalarValue::iter_to_array(values).ok()?)])
                .ok()
                .map(IpcBatch)
        };
        self.0.iter().sorted_by_key(|(name, _)| *name).filter_map(list).collect()
    }

    /// The partitions that can hold such rows.
    pub(super) fn partitions(&self, source: &Stream) -> Vec<PartitionId> {
        let indexes = self.partition_indexes(source);
        source
            .partitions()
            .filter(|partition| {
                indexes.as_ref().is_none_or(|indexes| indexes.contains(&partition.index))
            })
            .collect()
    }

    fn partition_indexes(&self, source: &Stream) -> Option<Vec<u16>> {
        let partitioning = Some(&source.layout.partitioning)
            .filter(|partitioning| partitioning.depends_on_rows())?;
        let lists: Vec<_> = partitioning
            .key
            .iter()
            .map(|name| self.0.get(&**name)?.listed.as_ref())
            .collect::<Option<_>>()?;
        let keys =
            lists.into_iter().multi_cartesian_product().take(MAX_PARTITION_KEYS + 1).collect_vec();
        if keys.len() > MAX_PARTITION_KEYS {
            return None;
        }
        let column = |(index, name)| {
            Some((
                name,
                ScalarValue::iter_to_array(
                    keys.iter().map(|key: &Vec<&ScalarValue>| ScalarValue::clone(key[index])),
                )
                .ok()?,
            ))
        };
        let columns: Vec<(&Name, ArrayRef)> =
            (0_usize..).zip(&partitioning.key).map(column).collect::<Option<_>>()?;
        let keys = RecordBatch::try_from_iter(columns).ok()?;
        let of_each_generation =
            source.partitionings().map(|spread| spread.assign(&source.layout.schema, &keys));
        of_each_generation.flatten_ok().try_collect().ok()
    }

    /// The range of a table's keys, given the columns of its `key`.
    pub(super) fn keys(&self, key: &[Name]) -> Result<KeyRange> {
        let mut first = Vec::new();
        let mut last = Vec::new();
        let array =
            |value: &Option<ScalarValue>| value.as_ref().and_then(|value| value.to_array().ok());
        for Bound { least, greatest, .. } in key.iter().map_while(|name| self.0.get(&**name)) {
            first.extend(array(least));
            last.extend(array(greatest));
            if least.is_none() || least != greatest {
                break;
            }
        }
        Ok(KeyRange::spanning(&first, &last)?)
    }
}

/// The column and the values of a filter that lists all that the column may hold.
fn listed<'a>(filter: &'a Expr, schema: &Schema) -> Option<(&'a str, Vec<ScalarValue>)> {
    match filter {
        Expr::InList(InList { expr, list, negated: false }) => {
            let values = list.iter().map(|item| Some(column_and_value(expr, item, schema)?.1));
            Some((&expr.try_as_col()?.name, values.collect::<Option<_>>()?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let (name, values) = listed(left, schema)?;
            let (other_name, more) = listed(right, schema)?;
            (name == other_name).then(|| (name, [values, more].concat()))
        }
        _ => match comparison(filter, schema)? {
            (name, Operator::Eq, value) => Some((name, vec![value])),
            _ => None,
        },
    }
}

fn comparison<'a>(filter: &'a Expr, schema: &Schema) -> Option<(&'a str, Operator, ScalarValue)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    match column_and_value(left, right, schema) {
        Some((name, value)) => Some((name, *op, value)),
        None => column_and_value(right, left, schema)
            .and_then(|(name, value)| Some((name, op.swap()?, value))),
    }
}

/// Floats are left out, because their order as keys is not that of comparisons.
fn column_and_value<'a>(
    column: &'a Expr,
    value: &Expr,
    schema: &Schema,
) -> Option<(&'a str, ScalarValue)> {
    let name = &column.try_as_col()?.name;
    let kind = schema.column(name)?.kind.arrow();
    let value = match (value.as_literal()?, &kind) {
        (ScalarValue::TimestampNanosecond(nanos, Some(_)), DataType::Timestamp(_, zone)) => {
            ScalarValue::TimestampNanosecond(*nanos, zone.clone())
        }
        (value, _) => value.clone(),
    };
    (value.data_type() == kind && !kind.is_floating() && !value.is_null()).then_some((name, value))
}

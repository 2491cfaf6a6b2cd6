//! The scalar functions that come from DataFusion, and so mean the same as in a `SELECT`.

use std::{
    collections::BTreeMap,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, LazyLock},
};

use arrow::{
    array::ArrayRef,
    datatypes::{DataType, Field, FieldRef, TimeUnit},
};
use datafusion_common::{DataFusionError, ScalarValue, config::ConfigOptions};
use datafusion_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, Volatility,
    type_coercion::functions::fields_with_udf,
};
use datafusion_functions::{datetime, math, string, unicode};
use itertools::Itertools;
use runnel_model::{ColumnType, Invalid, invalid, strict_cast};
use runnel_rows::timestamps;
use runnel_syntax::Locate;

use super::call::{Call, Checked};
use crate::{
    frame::Frame,
    growth::most_text_bytes,
    typed::{Node, TypedExpr},
};

/// A step may be run again, so a function whose result could then differ is left out.
static FUNCTIONS: LazyLock<BTreeMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let all = [math::functions(), string::functions(), unicode::functions(), datetime::functions()];
    let pure = all
        .into_iter()
        .flatten()
        .filter(|function| function.signature().volatility == Volatility::Immutable);
    let named = pure.flat_map(|function| {
        let names = [&[function.name().to_owned()], function.aliases()].concat();
        names.into_iter().map(move |name| (name, function.clone()))
    });
    named.collect()
});

static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.keys().map(String::as_str)
}

/// Checks a call of the function `name`, whose arguments have been checked as `arguments`.
pub(super) fn call(name: &str, arguments: Vec<TypedExpr>, at: usize) -> Checked {
    let types = arguments.iter().map(|argument| argument.kind.arrow()).collect();
    let (kernel, kind) = Kernel::new(name, &arguments, types).at(at)?;
    Ok(kernel.into_expression(kind, arguments))
}

/// Checks a call whose arguments must all be strings.
pub(super) fn of_strings(name: &str, call: &Call<'_>) -> Checked {
    self::call(name, call.arguments_as(ColumnType::String)?, call.arguments[0].at)
}

/// `date_trunc(unit, time [, zone])`. A timestamp column has no zone of its own to truncate in.
pub(super) fn date_trunc(call: &Call<'_>) -> Checked {
    call.string_literal(0, "a unit like \"day\"")?;
    let zone =
        if call.arguments.len() > 2 { call.string_literal(2, "a time zone")? } else { "UTC" };
    let arguments = vec![call.argument(0)?, call.argument_as(1, ColumnType::Timestamp)?];
    let types = vec![DataType::Utf8, DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.into()))];
    let (kernel, kind) = Kernel::new("date_trunc", &arguments, types).at(call.arguments[0].at)?;
    // A wrong unit or zone would fail every row.
    kernel.compute(&[timestamps([0])], 1).map_err(|cause| call.error(0, cause))?;
    Ok(kernel.into_expression(kind, arguments))
}

struct Kernel {
    function: Arc<ScalarUDF>,
    /// The types that the arguments are cast to.
    fields: Vec<FieldRef>,
    /// The value of each argument that is a literal. Many functions need some to be.
    constants: Vec<Option<ScalarValue>>,
    result: FieldRef,
}

impl Kernel {
    fn new(
        name: &str,
        arguments: &[TypedExpr],
        types: Vec<DataType>,
    ) -> Result<(Self, ColumnType), Invalid> {
        let function =
            FUNCTIONS.get(name).ok_or_else(|| invalid!("there is no function {name:?}"))?.clone();
        let misfit = || {
            invalid!(
                "{name} cannot take ({})",
                arguments.iter().map(|argument| argument.kind).join(", ")
            )
        };
        let given = types.into_iter().map(|kind| Field::new("", kind, true).into()).collect_vec();
        let fields = fields_with_udf(&given, &*function).map_err(|_| misfit())?;
        let constant = |(argument, field): (&TypedExpr, &FieldRef)| match &argument.node {
            Node::Constant(value) => {
                ScalarValue::try_from_array(&strict_cast(value, field.data_type())?, 0)
                    .map(Some)
                    .map_err(failed)
            }
            _ => Ok(None),
        };
        let constants: Vec<_> = arguments.iter().zip(&fields).map(constant).try_collect()?;
        let scalar_arguments = &constants.iter().map(Option::as_ref).collect_vec();
        let result = function
            .return_field_from_args(ReturnFieldArgs { arg_fields: &fields, scalar_arguments })
            .map_err(failed)?;
        let kind = ColumnType::from_arrow(result.data_type()).ok_or_else(|| {
            invalid!("{name} gives {}, which cannot be stored", result.data_type())
        })?;
        Ok((Self { function, fields, constants, result }, kind))
    }

    fn into_expression(self, kind: ColumnType, mut arguments: Vec<TypedExpr>) -> TypedExpr {
        arguments.retain(|argument| !matches!(argument.node, Node::Constant(_)));
        TypedExpr::call(kind, arguments, move |columns, frame: &Frame<'_>| {
            if kind == ColumnType::String {
                frame.check_size(most_text_bytes(
                    self.function.name(),
                    &self.values(columns)?,
                    frame.count(),
                ))?;
            }
            strict_cast(&self.compute(columns, frame.count())?, &kind.arrow())
        })
    }

    /// All the arguments, given the `columns` of those that are not constants.
    fn values(&self, columns: &[ArrayRef]) -> Result<Vec<ColumnarValue>, Invalid> {
        let mut columns = columns.iter();
        let values =
            self.constants.iter().zip(&self.fields).filter_map(
                |(constant, field)| match constant {
                    Some(constant) => Some(Ok(ColumnarValue::Scalar(constant.clone()))),
                    None => Some(
                        strict_cast(columns.next()?, field.data_type()).map(ColumnarValue::Array),
                    ),
                },
            );
        values.collect()
    }

    fn compute(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef, Invalid> {
        let arguments = ScalarFunctionArgs {
            args: self.values(columns)?,
            arg_fields: self.fields.clone(),
            number_rows: rows,
            return_field: self.result.clone(),
            config_options: OPTIONS.clone(),
        };
        // A value that makes the library panic must fail its row, or it would stop its pipeline for good.
        let invoke =
            AssertUnwindSafe(|| self.function.invoke_with_args(arguments)?.into_array(rows));
        panic::catch_unwind(invoke)
            .map_err(|_| invalid!("{} cannot take this value", self.function.name()))?
            .map_err(failed)
    }
}

fn failed(cause: DataFusionError) -> Invalid {
    invalid!("{}", cause.message())
}

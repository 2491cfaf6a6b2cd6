//! The scalar functions that Runnel adds to DataFusion's.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::{Arc, Weak},
};

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, make_array, new_empty_array},
    compute::kernels::{arity::try_binary, concat_elements::concat_elements_dyn, numeric},
    datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Int64Type},
    error::ArrowError,
};
use datafusion::{
    common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, exec_err},
    logical_expr::{
        ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
        Volatility,
    },
    physical_expr_common::datum,
};
use runnel_expression::{Frame, Scope, calculate, most_text_bytes};
use runnel_model::{
    Category, Column, ColumnType, Invalid, Schema, nan_flags, strict_cast, time::Precision,
};
use runnel_rows::{Rows, nulls_and_nans, timestamps};
use runnel_syntax::{BinaryOperator, Literal, Located, Term};
use sqlparser::keywords::{ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_TABLE_ALIAS};

use crate::growth::check_text_bytes;

type Returns = dyn Fn(&[DataType]) -> Result<DataType> + Send + Sync;
type Compute = dyn Fn(&ScalarFunctionArgs) -> Result<ColumnarValue> + Send + Sync;

/// A function that takes its arguments in the types that they have. Its name identifies it.
struct Function {
    name: &'static str,
    signature: Signature,
    returns: Box<Returns>,
    compute: Box<Compute>,
    /// Whether its result is null only if an argument is.
    keeps_nulls: bool,
}

impl Function {
    fn new(
        name: &'static str,
        argument_count: usize,
        returns: impl Fn(&[DataType]) -> Result<DataType> + Send + Sync + 'static,
        compute: impl Fn(&ScalarFunctionArgs) -> Result<ColumnarValue> + Send + Sync + 'static,
    ) -> Self {
        let signature = Signature::any(argument_count, Volatility::Immutable);
        Self {
            name,
            signature,
            returns: Box::new(returns),
            compute: Box::new(compute),
            keeps_nulls: false,
        }
    }

    /// A function of one argument. `compute` is also given the type to return.
    fn unary(
        name: &'static str,
        returns: fn(&DataType) -> DataType,
        compute: fn(&ArrayRef, &DataType) -> Result<ArrayRef>,
    ) -> Self {
        Self::new(
            name,
            1,
            move |types| Ok(returns(&types[0])),
            move |call| match &call.args[0] {
                ColumnarValue::Array(values) => compute(values, call.return_type()).map(Into::into),
                ColumnarValue::Scalar(value) => ScalarValue::try_from_array(
                    &compute(&value.to_array()?, call.return_type())?,
                    0,
                )
                .map(Into::into),
            },
        )
    }

    fn keeping_nulls(self) -> Self {
        Self { keeps_nulls: true, ..self }
    }
}

/// The functions that SQL can call by name.
pub(crate) fn all() -> Vec<Arc<ScalarUDF>> {
    use ColumnType::*;
    let of_pipelines = [
        ("json_int", Int64),
        ("json_float", Double),
        ("json_bool", Boolean),
        ("json_string", String),
        ("json_raw", String),
        ("json_is_null", Boolean),
        ("kafka_header", String),
    ];
    let others = [
        Function::unary("summand", summand_type, cast),
        Function::unary("sum_result", sum_type, |sums, kind| {
            strict_cast(sums, kind).map_err(|_| exec_datafusion_err!("a sum overflows {kind}"))
        }),
        Function::unary(
            "is_nan",
            |_| DataType::Boolean,
            |values, _| {
                let flags = nan_flags(&cast(values, &DataType::Float64)?);
                flags
                    .map(|flags| Arc::new(flags) as _)
                    .ok_or_else(|| exec_datafusion_err!("is_nan needs a number"))
            },
        ),
        Function::unary(
            "quote_ident",
            |_| DataType::Utf8,
            |names, _| {
                let names = cast(names, &DataType::Utf8)?;
                Ok(Arc::new(
                    names
                        .as_string::<i32>()
                        .iter()
                        .map(|name| name.map(quote_ident))
                        .collect::<StringArray>(),
                ))
            },
        ),
    ];
    let all = of_pipelines.into_iter().map(|(name, kind)| of_document(name, kind)).chain(others);
    all.map(|function| Arc::new(function.into())).chain([nan_as_null().into()]).collect()
}

pub(crate) fn nan_as_null() -> ScalarUDF {
    let compute = |values: &ArrayRef, _: &DataType| match nulls_and_nans(values)
        .filter(|_| values.data_type().is_floating())
    {
        None => Ok(values.clone()),
        nulls => Ok(make_array(values.to_data().into_builder().nulls(nulls).build()?)),
    };
    Function::unary("nan_as_null", DataType::clone, compute).into()
}

/// An arithmetic operator that fails where a pipeline's would.
pub(crate) fn checked(name: &'static str, operator: BinaryOperator) -> ScalarUDF {
    let returns = move |types: &[DataType]| {
        Ok(calculate(operator, &new_empty_array(&types[0]), &new_empty_array(&types[1]))?
            .data_type()
            .clone())
    };
    let compute = move |call: &ScalarFunctionArgs| {
        datum::apply(&call.args[0], &call.args[1], |left, right| calculate(operator, left, right))
    };
    Function::new(name, 2, returns, compute).keeping_nulls().into()
}

/// A shift of bits that fails where `shift` gives nothing, or the result does not fit its type.
pub(crate) fn checked_shift(name: &'static str, shift: fn(i64, u32) -> Option<i64>) -> ScalarUDF {
    let shift_one = move |value, bits: i64| {
        let shifted = bits.try_into().ok().and_then(|bits| shift(value, bits));
        shifted.ok_or_else(|| ArrowError::ArithmeticOverflow(format!("{value} shifted by {bits}")))
    };
    let compute = move |call: &ScalarFunctionArgs| {
        let operand =
            |index: usize| cast(&call.args[index].to_array(call.number_rows)?, &DataType::Int64);
        let shifted: Int64Array = try_binary(
            operand(0)?.as_primitive::<Int64Type>(),
            operand(1)?.as_primitive::<Int64Type>(),
            shift_one,
        )?;
        Ok(cast(&(Arc::new(shifted) as ArrayRef), call.return_type())?.into())
    };
    Function::new(name, 2, |types| Ok(types[0].clone()), compute).keeping_nulls().into()
}

pub(crate) fn checked_negation() -> ScalarUDF {
    Function::unary("negate", DataType::clone, |values, _| Ok(numeric::neg(values)?))
        .keeping_nulls()
        .into()
}

/// The operator `||`, which fails before it makes too much text.
pub(crate) fn concatenation() -> ScalarUDF {
    let compute = |call: &ScalarFunctionArgs| {
        check_text_bytes(most_text_bytes("concat", &call.args, call.number_rows))?;
        let left = call.args[0].to_array(call.number_rows)?;
        Ok(concat_elements_dyn(&left, &call.args[1].to_array(call.number_rows)?)?.into())
    };
    Function::new("concatenate", 2, |types| Ok(types[0].clone()), compute).keeping_nulls().into()
}

/// Passes its argument through, and fails once the query's `owner` is gone.
pub(crate) fn while_wanted(owner: Weak<()>) -> ScalarUDF {
    let compute =
        move |call: &ScalarFunctionArgs| check_wanted(&owner).map(|()| call.args[0].clone());
    Function::new("while_wanted", 1, |types| Ok(types[0].clone()), compute).keeping_nulls().into()
}

pub(crate) fn check_wanted(owner: &Weak<()>) -> Result<()> {
    match owner.strong_count() {
        0 => exec_err!("the query was stopped"),
        _ => Ok(()),
    }
}

/// A type in which no number of rows can overflow a sum. Only integers become `Decimal128`, which is
/// how [`sum_type`] knows them.
fn summand_type(kind: &DataType) -> DataType {
    match *kind {
        _ if kind.is_integer() => DataType::Decimal128(20, 0),
        DataType::Decimal128(precision, scale) => DataType::Decimal256(precision, scale),
        _ => kind.clone(),
    }
}

fn sum_type(kind: &DataType) -> DataType {
    match *kind {
        DataType::Decimal128(..) => DataType::Int64,
        DataType::Decimal256(_, scale) => DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale),
        _ => kind.clone(),
    }
}

/// A function of the stream language that takes a quoted path or name, and a document.
fn of_document(name: &'static str, kind: ColumnType) -> Function {
    let compute = move |call: &ScalarFunctionArgs| {
        let path = if let ColumnarValue::Scalar(path) = &call.args[0] {
            path.try_as_str().flatten()
        } else {
            None
        };
        let Some(path) = path else {
            return exec_err!("the first argument of {name} must be text in quotes");
        };
        let documents = cast(&call.args[1].to_array(call.number_rows)?, &DataType::Binary)?;
        Ok(call_in_pipelines(name, path, documents).map_err(failed)?.into())
    };
    Function::new(name, 2, move |_| Ok(kind.arrow()), compute)
}

fn call_in_pipelines(name: &str, path: &str, documents: ArrayRef) -> Result<ArrayRef, Invalid> {
    let column =
        Column { name: "document".parse()?, kind: ColumnType::Blob, category: Category::Field };
    let term = |value| Located { at: 0, value };
    let arguments = vec![
        term(Term::Literal(Literal::String(path.into()))),
        term(Term::Column(column.name.clone())),
    ];
    let scope = Scope::new(Schema::new([column])?, false, Precision::default());
    let typed = scope
        .check(&term(Term::Call(name.parse()?, arguments)))
        .map_err(|diagnostic| Invalid(diagnostic.message))?;
    let columns = vec![timestamps(vec![0; documents.len()]), documents];
    let rows = Rows::from(RecordBatch::try_new(scope.schema.arrow().clone(), columns)?);
    typed.evaluate(&Frame::new(&rows, 0))
}

/// The name as it must be written in SQL.
pub(crate) fn quote_ident(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
        && name
            .chars()
            .all(|next| next.is_ascii_lowercase() || next.is_ascii_digit() || next == '_');
    let keyword =
        ALL_KEYWORDS.binary_search(&&*name.to_uppercase()).map(|index| ALL_KEYWORDS_INDEX[index]);
    match is_plain && !keyword.is_ok_and(|keyword| RESERVED_FOR_TABLE_ALIAS.contains(&keyword)) {
        true => name.into(),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

fn cast(values: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    strict_cast(values, kind).map_err(failed)
}

pub(crate) fn failed(Invalid(message): Invalid) -> DataFusionError {
    DataFusionError::Execution(message)
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        (self.returns)(types)
    }

    fn return_field_from_args(
        &self,
        ReturnFieldArgs { arg_fields, .. }: ReturnFieldArgs,
    ) -> Result<FieldRef> {
        let types: Vec<_> = arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let is_nullable = !self.keeps_nulls || arg_fields.iter().any(|field| field.is_nullable());
        Ok(Field::new(self.name, self.return_type(&types)?, is_nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.compute)(&call)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

use std::sync::Arc;

use arrow::{
    array::{
        ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray, TimestampNanosecondArray,
        new_empty_array, new_null_array,
    },
    datatypes::DECIMAL128_MAX_PRECISION,
};
use runnel_model::{
    ColumnType, Invalid, Name, OFFSET, Schema, did_you_mean, invalid, strict_cast, time,
};

use super::{Link, Node, Typed, UnaryOperator, evaluate::combine};
use crate::{
    Diagnostic,
    diagnostic::Locate,
    syntax::{BinaryOperator, Expr, Literal, Located, Term},
};

const FUNCTIONS: [(&str, UnaryOperator); 2] =
    [("is_null", UnaryOperator::IsNull), ("is_not_null", UnaryOperator::IsNotNull)];

/// What an expression may refer to.
#[derive(Debug, Clone)]
pub(crate) struct Scope {
    pub(crate) schema: Schema,
    pub(crate) has_offsets: bool,
}

impl Scope {
    pub(crate) fn position(&self, at: usize, name: &Name) -> Result<usize, Diagnostic> {
        self.schema.position(name).ok_or_else(|| {
            let hint = did_you_mean(name, self.schema.columns().iter().map(|column| &column.name));
            Diagnostic::new(at, format_args!("there is no column {name:?}{hint}"))
        })
    }

    pub(crate) fn check(&self, expr: &Expr) -> Result<Typed, Diagnostic> {
        let at = expr.at;
        match &expr.value {
            Term::Column(name) if self.has_offsets && **name == *OFFSET => {
                Ok(Typed { kind: ColumnType::Int64, node: Node::Offset })
            }
            Term::Column(name) => {
                let position = self.position(at, name)?;
                Ok(Typed::column(position, self.schema.columns()[position].kind))
            }
            Term::Literal(literal) => Ok(constant(literal)),
            Term::Not(operand) => unary(UnaryOperator::Not, self.check(operand)?).at(at),
            Term::Negate(operand) => unary(UnaryOperator::Negate, self.check(operand)?).at(at),
            Term::Chain(first, rest) => self.chain(first, rest),
            Term::Call(name, arguments) => self.call(at, name, arguments),
        }
    }

    /// Checks `expr`, reading a literal as a `kind` if it can stand for one.
    pub(crate) fn check_beside(&self, expr: &Expr, kind: ColumnType) -> Result<Typed, Diagnostic> {
        let Term::Literal(literal) = &expr.value else { return self.check(expr) };
        let value: ArrayRef = match (literal, kind) {
            (Literal::Null, _) => new_null_array(&kind.arrow(), 1),
            (Literal::String(text), ColumnType::Timestamp) => {
                let nanos = time::parse_calendar(text).at(expr.at)?;
                Arc::new(TimestampNanosecondArray::from(vec![nanos]).with_data_type(kind.arrow()))
            }
            (Literal::String(text), ColumnType::Date) => {
                let date = time::parse_date(text).at(expr.at)?.to_string();
                let date: ArrayRef = Arc::new(StringArray::from(vec![date]));
                strict_cast(&date, &kind.arrow()).at(expr.at)?
            }
            // Widening the column instead would make its 20.1 differ from the literal 20.1.
            (Literal::Float(float), ColumnType::Float) => {
                let float: ArrayRef = Arc::new(Float64Array::from(vec![*float]));
                strict_cast(&float, &kind.arrow()).at(expr.at)?
            }
            _ => return self.check(expr),
        };
        Ok(Typed { kind, node: Node::Constant(value) })
    }

    fn chain(
        &self,
        first: &Expr,
        rest: &[(Located<BinaryOperator>, Expr)],
    ) -> Result<Typed, Diagnostic> {
        let mut start = self.check(first)?;
        let mut kind = start.kind;
        let mut links = Vec::with_capacity(rest.len());
        for (Located { at, value: operator }, right) in rest {
            let is_first_a_literal = links.is_empty() && matches!(first.value, Term::Literal(_));
            let right = self.check_beside(right, kind)?;
            if is_first_a_literal {
                start = self.check_beside(first, right.kind)?;
                kind = start.kind;
            }
            let operands = operands(*operator, kind, right.kind).at(*at)?;
            kind = result(*operator, operands).at(*at)?;
            links.push(Link { operator: *operator, operands, right });
        }
        Ok(Typed { kind, node: Node::Chain(Box::new(start), links) })
    }

    fn call(&self, at: usize, name: &Name, arguments: &[Expr]) -> Result<Typed, Diagnostic> {
        let Some((_, function)) = FUNCTIONS.iter().find(|(known, _)| **known == **name) else {
            let hint = did_you_mean(name, FUNCTIONS.map(|(known, _)| known));
            return Err(Diagnostic::new(at, format_args!("there is no function {name:?}{hint}")));
        };
        match arguments {
            [argument] => unary(*function, self.check(argument)?).at(at),
            _ => Err(Diagnostic::new(at, format_args!("{name} takes one argument"))),
        }
    }
}

fn constant(literal: &Literal) -> Typed {
    let (kind, value): (_, ArrayRef) = match literal {
        Literal::Null => (ColumnType::Boolean, Arc::new(BooleanArray::new_null(1))),
        Literal::Boolean(it) => (ColumnType::Boolean, Arc::new(BooleanArray::from(vec![*it]))),
        Literal::Integer(it) => (ColumnType::Int64, Arc::new(Int64Array::from(vec![*it]))),
        Literal::Float(it) => (ColumnType::Double, Arc::new(Float64Array::from(vec![*it]))),
        Literal::String(it) => (ColumnType::String, Arc::new(StringArray::from(vec![&**it]))),
    };
    Typed { kind, node: Node::Constant(value) }
}

fn unary(operator: UnaryOperator, operand: Typed) -> Result<Typed, Invalid> {
    let kind = match (operator, operand.kind) {
        (UnaryOperator::Negate, kind) if kind.is_number() => kind,
        (UnaryOperator::Negate, kind) => return Err(invalid!("\"-\" needs a number, not {kind}")),
        (UnaryOperator::Not, kind) if kind != ColumnType::Boolean => {
            return Err(invalid!("\"!\" needs a boolean, not {kind}"));
        }
        _ => ColumnType::Boolean,
    };
    Ok(Typed { kind, node: Node::Unary(operator, Box::new(operand)) })
}

/// The types to which the two sides are cast.
fn operands(
    operator: BinaryOperator,
    left: ColumnType,
    right: ColumnType,
) -> Result<[ColumnType; 2], Invalid> {
    use BinaryOperator::*;
    let are_numbers = left.is_number() && right.is_number();
    match operator {
        And | Or if [left, right] == [ColumnType::Boolean; 2] => Ok([left, right]),
        And | Or => Err(invalid!("this needs two booleans, not {left} and {right}")),
        Add | Subtract | Multiply | Divide | Remainder if are_numbers => Ok(widened(left, right)),
        Add | Subtract | Multiply | Divide | Remainder => {
            Err(invalid!("this needs two numbers, not {left} and {right}"))
        }
        _ if left == right => Ok([left, right]),
        _ if are_numbers => Ok(match widened(left, right) {
            [ColumnType::Decimal { scale: a, .. }, ColumnType::Decimal { scale: b, .. }] => {
                [ColumnType::Decimal { precision: DECIMAL128_MAX_PRECISION, scale: a.max(b) }; 2]
            }
            same => same,
        }),
        _ => Err(invalid!("{left} cannot be compared with {right}")),
    }
}

fn widened(left: ColumnType, right: ColumnType) -> [ColumnType; 2] {
    const ANY_INTEGER: ColumnType = ColumnType::Decimal { precision: 19, scale: 0 };
    if left.is_floating() || right.is_floating() {
        [ColumnType::Double; 2]
    } else if left.is_integer() && right.is_integer() {
        [ColumnType::Int64; 2]
    } else {
        [left, right].map(|kind| if kind.is_integer() { ANY_INTEGER } else { kind })
    }
}

/// Asks the kernel, whose rules for a decimal's scale are then stated only once.
fn result(operator: BinaryOperator, operands: [ColumnType; 2]) -> Result<ColumnType, Invalid> {
    let [left, right] = operands.map(|kind| new_empty_array(&kind.arrow()).into());
    let result = combine(operator, &left, &right)?;
    let arrow = result.array.data_type();
    ColumnType::holding(arrow).ok_or_else(|| invalid!("the result, {arrow}, cannot be stored"))
}

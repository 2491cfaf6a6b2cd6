use std::{cell::Cell, fmt::Display, rc::Rc, sync::Arc};

use arrow::{
    array::{
        ArrayRef, AsArray, BinaryArray, BooleanArray, Float32Array, Float64Array, Int64Array,
        StringArray,
    },
    compute::{kernels::numeric, not},
};
use runnel_model::{
    ColumnType, Name, OFFSET, Schema, did_you_mean, strict_cast,
    time::{self, Precision},
};

use super::{
    Link, Node, Typed,
    binary::{common, operands, result},
    function,
};
use crate::{
    Diagnostic,
    diagnostic::Locate,
    rows::timestamps,
    syntax::{BinaryOperator, Expr, Literal, Located, Term},
};

/// What an expression may refer to.
#[derive(Debug, Clone)]
pub(crate) struct Scope {
    pub(crate) schema: Schema,
    pub(crate) has_offsets: bool,
    pub(crate) precision: Precision,
    /// The regular expressions that the statement has compiled so far.
    pub(super) patterns: Rc<Cell<usize>>,
}

impl Scope {
    pub(crate) fn new(schema: Schema, has_offsets: bool, precision: Precision) -> Self {
        Self { schema, has_offsets, precision, patterns: Rc::default() }
    }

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
            Term::Not(operand) => {
                let operand = self.check_as(operand, ColumnType::Boolean)?;
                Ok(operand.map(ColumnType::Boolean, |it| Ok(Arc::new(not(it.as_boolean())?))))
            }
            Term::Negate(operand) => {
                let operand = self.check_number(operand)?;
                let kind = operand.kind;
                Ok(operand.map(kind, |it| Ok(numeric::neg(it)?)))
            }
            Term::Chain(first, rest) => self.chain(first, rest),
            Term::Call(name, arguments) => function::check(self, at, name, arguments),
        }
    }

    /// Checks `expr`, reading a literal as a `kind` if it can stand for one.
    pub(crate) fn check_beside(&self, expr: &Expr, kind: ColumnType) -> Result<Typed, Diagnostic> {
        let Term::Literal(literal) = &expr.value else { return self.check(expr) };
        let value: ArrayRef = match (literal, kind) {
            (Literal::Null, _) => return Ok(Typed::null(kind)),
            (Literal::String(text), ColumnType::Timestamp) => {
                timestamps([time::parse_calendar(text).at(expr.at)?])
            }
            (Literal::Integer(ticks), ColumnType::Timestamp) => {
                timestamps([time::parse(&ticks.to_string(), self.precision).at(expr.at)?])
            }
            (Literal::String(text), ColumnType::Date) => {
                let date = time::parse_date(text).at(expr.at)?.to_string();
                let date: ArrayRef = Arc::new(StringArray::from(vec![date]));
                strict_cast(&date, &kind.arrow()).at(expr.at)?
            }
            (Literal::String(text), ColumnType::Blob) => {
                Arc::new(BinaryArray::from(vec![text.as_bytes()]))
            }
            // Widening the column instead would make its 20.1 differ from the literal 20.1.
            (Literal::Float(float), ColumnType::Float) if (*float as f32).is_finite() => {
                Arc::new(Float32Array::from(vec![*float as f32]))
            }
            _ => return self.check(expr),
        };
        Ok(Typed { kind, node: Node::Constant(value) })
    }

    /// Checks that `expr` has a type that `accepts` does, which `what` puts in words. A null is `likely`.
    pub(super) fn check_among(
        &self,
        expr: &Expr,
        what: impl Display,
        likely: ColumnType,
        accepts: impl Fn(ColumnType) -> bool,
    ) -> Result<Typed, Diagnostic> {
        match self.check_beside(expr, likely)? {
            typed if accepts(typed.kind) => Ok(typed),
            Typed { kind, .. } => {
                Err(Diagnostic::new(expr.at, format_args!("this must be {what}, not {kind}")))
            }
        }
    }

    /// Checks that `expr` is a `kind`, or a narrower integer.
    pub(super) fn check_as(&self, expr: &Expr, kind: ColumnType) -> Result<Typed, Diagnostic> {
        let accepts =
            |found: ColumnType| found == kind || found.is_integer() && kind == ColumnType::Int64;
        Ok(self.check_among(expr, kind, kind, accepts)?.cast(kind))
    }

    pub(super) fn check_number(&self, expr: &Expr) -> Result<Typed, Diagnostic> {
        self.check_among(expr, "a number", ColumnType::Int64, ColumnType::is_number)
    }

    /// Checks expressions that must come to one type. Literals take theirs from the others.
    pub(super) fn check_alike<'a>(
        &self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<Typed>, Diagnostic> {
        self.check_alike_from(None, exprs)
    }

    /// The same, for a `first` that has been checked. Checking it again at each depth would take for ever.
    pub(super) fn check_like<'a>(
        &self,
        first: Typed,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<(Typed, Vec<Typed>), Diagnostic> {
        let others = self.check_alike_from(Some(first.kind), exprs)?;
        let kind = others.first().map_or(first.kind, |it| it.kind);
        Ok((first.cast(kind), others))
    }

    fn check_alike_from<'a>(
        &self,
        mut shared: Option<ColumnType>,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<Typed>, Diagnostic> {
        let mut exprs: Vec<_> = exprs.into_iter().enumerate().collect();
        exprs.sort_by_key(|(_, expr)| match expr.value {
            Term::Literal(Literal::Null) => 2,
            Term::Literal(_) => 1,
            _ => 0,
        });
        let mut checked = Vec::new();
        for (place, expr) in exprs {
            let typed = self.check_beside(expr, shared.unwrap_or(ColumnType::Boolean))?;
            let (so_far, kind) = (shared.unwrap_or(typed.kind), typed.kind);
            let mismatch = || {
                Diagnostic::new(
                    expr.at,
                    format_args!("this is {kind}, but the others are {so_far}"),
                )
            };
            shared = Some(common(so_far, kind).ok_or_else(mismatch)?);
            checked.push((place, typed));
        }
        checked.sort_by_key(|(place, _)| *place);
        Ok(checked.into_iter().filter_map(|(_, typed)| Some(typed.cast(shared?))).collect())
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
            // Arithmetic is done in doubles, so a literal has no reason to lose digits there.
            let beside = |kind: ColumnType| {
                if operator.is_arithmetic() && kind.is_floating() {
                    ColumnType::Double
                } else {
                    kind
                }
            };
            let is_first_a_literal = links.is_empty() && matches!(first.value, Term::Literal(_));
            let right = self.check_beside(right, beside(kind))?;
            if is_first_a_literal {
                start = self.check_beside(first, beside(right.kind))?;
                kind = start.kind;
            }
            let operands = operands(*operator, kind, right.kind).at(*at)?;
            kind = result(*operator, operands).at(*at)?;
            let is_guarded =
                matches!(operator, BinaryOperator::And | BinaryOperator::Or) && right.can_fail();
            links.push(Link { operator: *operator, operands, right, is_guarded });
        }
        Ok(Typed { kind, node: Node::Chain(Box::new(start), links) })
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

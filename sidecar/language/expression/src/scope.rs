//! Resolves the names in an expression and checks its types.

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
use runnel_rows::timestamps;
use runnel_syntax::{BinaryOperator, Diagnostic, Expr, Literal, Locate, Located, Term};

use crate::{
    binary::{common_type, operand_types, result_type},
    typed::{Link, Node, TypedExpr},
};

/// Type-checks a call, given its position, the function's name and the arguments.
pub(crate) type CheckCall = fn(&Scope, usize, &Name, &[Expr]) -> Result<TypedExpr, Diagnostic>;

/// The columns and functions that an expression may refer to.
#[derive(Debug, Clone)]
pub struct Scope {
    pub schema: Schema,
    /// Whether the rows have offsets, which the pseudo-column `offset` then reads.
    pub has_offsets: bool,
    /// The unit of an integer that is used as a time.
    pub precision: Precision,
    /// How many regular expressions have been compiled so far. Clones share the count, since the
    /// limit is for a whole definition or query.
    pub(crate) patterns: Rc<Cell<usize>>,
    /// Functions check their arguments in a scope, so they are passed in rather than imported.
    check_call: CheckCall,
}

impl Scope {
    pub(crate) fn with_functions(
        schema: Schema,
        has_offsets: bool,
        precision: Precision,
        check_call: CheckCall,
    ) -> Self {
        Self { schema, has_offsets, precision, patterns: Rc::default(), check_call }
    }

    /// Returns the index of the column `name`. An error points at the byte offset `at`.
    pub fn position(&self, at: usize, name: &Name) -> Result<usize, Diagnostic> {
        self.schema.position(name).ok_or_else(|| {
            let hint = did_you_mean(name, self.schema.columns().iter().map(|column| &column.name));
            Diagnostic::new(at, format_args!("there is no column {name:?}{hint}"))
        })
    }

    /// Type-checks an expression, and returns it in a form that can be evaluated.
    pub fn check(&self, expr: &Expr) -> Result<TypedExpr, Diagnostic> {
        let at = expr.at;
        match &expr.value {
            Term::Column(name) if self.has_offsets && **name == *OFFSET => {
                Ok(TypedExpr { kind: ColumnType::Int64, node: Node::Offset })
            }
            Term::Column(name) => {
                let position = self.position(at, name)?;
                Ok(TypedExpr::column(position, self.schema.columns()[position].kind))
            }
            Term::Literal(literal) => Ok(constant(literal)),
            Term::Not(operand) => {
                let operand = self.check_as(operand, ColumnType::Boolean)?;
                Ok(operand
                    .map(ColumnType::Boolean, |values| Ok(Arc::new(not(values.as_boolean())?))))
            }
            Term::Negate(operand) => {
                let operand = self.check_number(operand)?;
                let kind = operand.kind;
                Ok(operand.map(kind, |values| Ok(numeric::neg(values)?)))
            }
            Term::Chain(first, rest) => self.chain(first, rest),
            Term::Call(name, arguments) => (self.check_call)(self, at, name, arguments),
        }
    }

    /// Like [`Self::check`], but a literal is converted to `kind` if it can stand for one, as a
    /// string can for a time.
    pub fn check_with_hint(&self, expr: &Expr, kind: ColumnType) -> Result<TypedExpr, Diagnostic> {
        let Term::Literal(literal) = &expr.value else { return self.check(expr) };
        let value: ArrayRef = match (literal, kind) {
            (Literal::Null, _) => return Ok(TypedExpr::null(kind)),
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
            // The literal is narrowed to the column's type. If the column were widened instead, its
            // 20.1 would not equal the literal 20.1.
            (Literal::Float(float), ColumnType::Float) if (*float as f32).is_finite() => {
                Arc::new(Float32Array::from(vec![*float as f32]))
            }
            _ => return self.check(expr),
        };
        Ok(TypedExpr { kind, node: Node::Constant(value) })
    }

    /// Checks that `accepts` is true of the expression's type. `what` names the accepted types in
    /// the error, and `hint` is the type that a literal takes if it can.
    pub(crate) fn check_where(
        &self,
        expr: &Expr,
        what: impl Display,
        hint: ColumnType,
        accepts: impl Fn(ColumnType) -> bool,
    ) -> Result<TypedExpr, Diagnostic> {
        match self.check_with_hint(expr, hint)? {
            typed if accepts(typed.kind) => Ok(typed),
            TypedExpr { kind, .. } => {
                Err(Diagnostic::new(expr.at, format_args!("this must be {what}, not {kind}")))
            }
        }
    }

    /// Checks that `expr` has the type `kind`. An `int32` is widened where an `int64` is wanted.
    pub(crate) fn check_as(&self, expr: &Expr, kind: ColumnType) -> Result<TypedExpr, Diagnostic> {
        let accepts =
            |found: ColumnType| found == kind || found.is_integer() && kind == ColumnType::Int64;
        Ok(self.check_where(expr, kind, kind, accepts)?.cast(kind))
    }

    pub(crate) fn check_number(&self, expr: &Expr) -> Result<TypedExpr, Diagnostic> {
        self.check_where(expr, "a number", ColumnType::Int64, ColumnType::is_number)
    }

    /// Checks expressions that must share a type, and casts them to it. Literals take their type
    /// from the other expressions.
    pub(crate) fn unify<'a>(
        &self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<TypedExpr>, Diagnostic> {
        self.unify_from(None, exprs)
    }

    /// Like [`Self::unify`], when `first` has already been checked. Checking it again at every
    /// level of nesting would take exponential time.
    pub(crate) fn unify_with<'a>(
        &self,
        first: TypedExpr,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<(TypedExpr, Vec<TypedExpr>), Diagnostic> {
        let others = self.unify_from(Some(first.kind), exprs)?;
        let kind = others.first().map_or(first.kind, |other| other.kind);
        Ok((first.cast(kind), others))
    }

    fn unify_from<'a>(
        &self,
        mut shared: Option<ColumnType>,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<TypedExpr>, Diagnostic> {
        let mut exprs: Vec<_> = exprs.into_iter().enumerate().collect();
        // Literals are checked last, and nulls last of all, so that they can take their type from
        // the rest.
        exprs.sort_by_key(|(_, expr)| match expr.value {
            Term::Literal(Literal::Null) => 2,
            Term::Literal(_) => 1,
            _ => 0,
        });
        let mut checked = Vec::new();
        for (index, expr) in exprs {
            let typed = self.check_with_hint(expr, shared.unwrap_or(ColumnType::Boolean))?;
            let kind = typed.kind;
            let so_far = shared.unwrap_or(kind);
            let mismatch = || {
                Diagnostic::new(
                    expr.at,
                    format_args!("this is {kind}, but the others are {so_far}"),
                )
            };
            shared = Some(common_type(so_far, kind).ok_or_else(mismatch)?);
            checked.push((index, typed));
        }
        checked.sort_by_key(|(index, _)| *index);
        Ok(checked.into_iter().filter_map(|(_, typed)| Some(typed.cast(shared?))).collect())
    }

    fn chain(
        &self,
        first: &Expr,
        rest: &[(Located<BinaryOperator>, Expr)],
    ) -> Result<TypedExpr, Diagnostic> {
        let mut start = self.check(first)?;
        let mut kind = start.kind;
        let mut links = Vec::with_capacity(rest.len());
        for (Located { at, value: operator }, right) in rest {
            // Floating-point arithmetic is done in doubles, so a literal is not narrowed to a float
            // for it.
            let hint = |kind: ColumnType| {
                if operator.is_arithmetic() && kind.is_floating() {
                    ColumnType::Double
                } else {
                    kind
                }
            };
            let is_first_a_literal = links.is_empty() && matches!(first.value, Term::Literal(_));
            let right = self.check_with_hint(right, hint(kind))?;
            if is_first_a_literal {
                start = self.check_with_hint(first, hint(right.kind))?;
                kind = start.kind;
            }
            let operands = operand_types(*operator, kind, right.kind).at(*at)?;
            kind = result_type(*operator, operands).at(*at)?;
            let is_guarded =
                matches!(operator, BinaryOperator::And | BinaryOperator::Or) && right.can_fail();
            links.push(Link { operator: *operator, operands, right, is_guarded });
        }
        Ok(TypedExpr { kind, node: Node::Chain(Box::new(start), links) })
    }
}

fn constant(literal: &Literal) -> TypedExpr {
    let (kind, value): (_, ArrayRef) = match literal {
        Literal::Null => (ColumnType::Boolean, Arc::new(BooleanArray::new_null(1))),
        Literal::Boolean(value) => {
            (ColumnType::Boolean, Arc::new(BooleanArray::from(vec![*value])))
        }
        Literal::Integer(value) => (ColumnType::Int64, Arc::new(Int64Array::from(vec![*value]))),
        Literal::Float(value) => (ColumnType::Double, Arc::new(Float64Array::from(vec![*value]))),
        Literal::String(value) => (ColumnType::String, Arc::new(StringArray::from(vec![&**value]))),
    };
    TypedExpr { kind, node: Node::Constant(value) }
}

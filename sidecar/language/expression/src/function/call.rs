//! What a function uses to check its arguments.

use std::ops::RangeInclusive;

use runnel_model::ColumnType;
use runnel_syntax::{Diagnostic, Expr, Literal, Located, Term};

use crate::{scope::Scope, typed::TypedExpr};

pub(super) type Checked = Result<TypedExpr, Diagnostic>;

/// A function call. The number of arguments has been checked, so indexing them is safe.
pub(super) struct Call<'a> {
    pub(super) scope: &'a Scope,
    pub(super) arguments: &'a [Expr],
}

impl Call<'_> {
    /// Checks an argument of any type.
    pub(super) fn argument(&self, index: usize) -> Checked {
        self.scope.check(&self.arguments[index])
    }

    /// Checks an argument that must have the type `kind`.
    pub(super) fn argument_as(&self, index: usize, kind: ColumnType) -> Checked {
        self.scope.check_as(&self.arguments[index], kind)
    }

    pub(super) fn arguments_as(&self, kind: ColumnType) -> Result<Vec<TypedExpr>, Diagnostic> {
        (0..self.arguments.len()).map(|index| self.argument_as(index, kind)).collect()
    }

    pub(super) fn number(&self, index: usize) -> Checked {
        self.scope.check_number(&self.arguments[index])
    }

    /// Checks an argument that may have one of several types. See [`Scope::check_where`].
    pub(super) fn argument_where(
        &self,
        index: usize,
        what: &str,
        hint: ColumnType,
        accepts: impl Fn(ColumnType) -> bool,
    ) -> Checked {
        self.scope.check_where(&self.arguments[index], what, hint, accepts)
    }

    pub(super) fn text_or_blob(&self, index: usize) -> Checked {
        self.argument_where(index, "a string or a blob", ColumnType::String, |kind| {
            matches!(kind, ColumnType::String | ColumnType::Blob)
        })
    }

    /// Returns an argument that must be a string literal, because it is compiled once, when the
    /// definition is made.
    pub(super) fn string_literal(&self, index: usize, what: &str) -> Result<&str, Diagnostic> {
        match &self.arguments[index].value {
            Term::Literal(Literal::String(text)) => Ok(text),
            _ => Err(self.error(index, format_args!("this must be {what} in quotes"))),
        }
    }

    /// Returns an argument that must be an integer literal within `range`.
    pub(super) fn digit_count(
        &self,
        index: usize,
        range: RangeInclusive<u8>,
    ) -> Result<u8, Diagnostic> {
        let given = match self.arguments[index] {
            Located { value: Term::Literal(Literal::Integer(digits)), .. } => {
                u8::try_from(digits).ok()
            }
            _ => None,
        };
        given.filter(|digits| range.contains(digits)).ok_or_else(|| {
            self.error(
                index,
                format_args!(
                    "this must be a number of digits from {} to {}",
                    range.start(),
                    range.end()
                ),
            )
        })
    }

    /// Returns an error that points at an argument.
    pub(super) fn error(&self, index: usize, message: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(self.arguments[index].at, message)
    }
}

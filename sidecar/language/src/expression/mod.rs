//! Expressions whose types have been checked, and which run on whole columns.

mod check;
mod evaluate;

use arrow::array::{ArrayRef, AsArray};
pub(crate) use check::Scope;
use runnel_model::ColumnType;

use crate::syntax::BinaryOperator;

#[derive(Debug, Clone)]
pub(crate) struct Typed {
    pub(crate) kind: ColumnType,
    node: Node,
}

#[derive(Debug, Clone)]
enum Node {
    Column(usize),
    Offset,
    /// An array of one value.
    Constant(ArrayRef),
    Unary(UnaryOperator, Box<Typed>),
    Chain(Box<Typed>, Vec<Link>),
}

#[derive(Debug, Clone, Copy)]
enum UnaryOperator {
    Not,
    Negate,
    IsNull,
    IsNotNull,
}

/// One step of a chain: the value so far and `right` are each cast, and then combined.
#[derive(Debug, Clone)]
struct Link {
    operator: BinaryOperator,
    operands: [ColumnType; 2],
    right: Typed,
}

impl Typed {
    pub(crate) fn column(position: usize, kind: ColumnType) -> Self {
        Self { kind, node: Node::Column(position) }
    }

    /// The size of its value, if the expression is nothing more than a string.
    pub(crate) fn constant_bytes(&self) -> usize {
        match &self.node {
            Node::Constant(value) => {
                value.as_string_opt::<i32>().map_or(0, |text| text.values().len())
            }
            _ => 0,
        }
    }

    /// The column's position, if the expression is nothing more than a column.
    pub(crate) fn as_column(&self) -> Option<usize> {
        match self.node {
            Node::Column(position) => Some(position),
            _ => None,
        }
    }
}

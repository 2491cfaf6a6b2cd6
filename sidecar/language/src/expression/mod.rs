//! Expressions whose types have been checked, and which run on whole columns.

mod binary;
mod check;
mod choice;
mod evaluate;
mod frame;
mod function;

use std::{fmt, sync::Arc};

use arrow::array::{ArrayRef, new_null_array};
pub(crate) use check::Scope;
use choice::Choice;
pub(crate) use evaluate::evaluate_all;
pub(crate) use frame::Frame;
pub use function::pattern;
use runnel_model::{ColumnType, Invalid, ipc, strict_cast};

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
    Now,
    /// An array of one value.
    Constant(ArrayRef),
    Chain(Box<Typed>, Vec<Link>),
    Call(Kernel, Vec<Typed>),
    Choice(Box<Choice>),
    /// The first that is not null.
    Coalesce(Vec<Typed>),
    In(Box<Typed>, Vec<Typed>),
}

/// One step of a chain: the value so far and `right` are each cast, and then combined.
#[derive(Debug, Clone)]
struct Link {
    operator: BinaryOperator,
    operands: [ColumnType; 2],
    right: Typed,
    /// Whether `right` could fail for a row that the value so far has already decided.
    is_guarded: bool,
}

/// Makes a column from others of the same length.
#[derive(Clone)]
struct Kernel(Arc<KernelFn>);

type KernelFn = dyn Fn(&[ArrayRef], &Frame<'_>) -> Result<ArrayRef, Invalid> + Send + Sync;

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Kernel")
    }
}

impl Typed {
    pub(crate) fn column(position: usize, kind: ColumnType) -> Self {
        Self { kind, node: Node::Column(position) }
    }

    pub(crate) fn null(kind: ColumnType) -> Self {
        Self { kind, node: Node::Constant(new_null_array(&kind.arrow(), 1)) }
    }

    fn call(
        kind: ColumnType,
        arguments: Vec<Self>,
        kernel: impl Fn(&[ArrayRef], &Frame<'_>) -> Result<ArrayRef, Invalid> + Send + Sync + 'static,
    ) -> Self {
        Self { kind, node: Node::Call(Kernel(Arc::new(kernel)), arguments) }
    }

    fn map(
        self,
        kind: ColumnType,
        kernel: impl Fn(&ArrayRef) -> Result<ArrayRef, Invalid> + Send + Sync + 'static,
    ) -> Self {
        Self::call(kind, vec![self], move |arguments, _| kernel(&arguments[0]))
    }

    fn cast(self, kind: ColumnType) -> Self {
        if self.kind == kind {
            self
        } else {
            self.map(kind, move |values| strict_cast(values, &kind.arrow()))
        }
    }

    /// The column's position, if the expression is nothing more than a column.
    pub(crate) fn as_column(&self) -> Option<usize> {
        match self.node {
            Node::Column(position) => Some(position),
            _ => None,
        }
    }

    /// The size of the literals that could end up in its value.
    pub(crate) fn constant_bytes(&self) -> usize {
        match (&self.node, self.kind) {
            (Node::Constant(value), ColumnType::String | ColumnType::Blob) => {
                ipc::column_bytes(value)
            }
            (_, ColumnType::String | ColumnType::Blob) => {
                self.parts().into_iter().map(Self::constant_bytes).sum()
            }
            _ => 0,
        }
    }

    /// Whether its value depends on when it is worked out, given the `columns` whose values do.
    pub(crate) fn reads_clock(&self, columns: &[bool]) -> bool {
        match self.node {
            Node::Now => true,
            Node::Column(position) => columns.get(position) == Some(&true),
            _ => self.parts().into_iter().any(|part| part.reads_clock(columns)),
        }
    }

    fn can_fail(&self) -> bool {
        match &self.node {
            Node::Call(..) => true,
            Node::Chain(_, links) if links.iter().any(|it| it.operator.is_arithmetic()) => true,
            _ => self.parts().into_iter().any(Self::can_fail),
        }
    }

    fn parts(&self) -> Vec<&Self> {
        match &self.node {
            Node::Column(_) | Node::Offset | Node::Now | Node::Constant(_) => Vec::new(),
            Node::Chain(first, links) => {
                links.iter().map(|it| &it.right).chain([&**first]).collect()
            }
            Node::Call(_, parts) | Node::Coalesce(parts) => parts.iter().collect(),
            Node::Choice(choice) => choice.parts().collect(),
            Node::In(subject, candidates) => candidates.iter().chain([&**subject]).collect(),
        }
    }
}

//! The tree of an expression whose types have been checked.

use std::{fmt, sync::Arc};

use arrow::array::{ArrayRef, new_null_array};
use runnel_model::{ColumnType, Invalid, ipc, strict_cast};
use runnel_syntax::BinaryOperator;

use crate::frame::Frame;

/// An expression whose names are resolved and whose types are checked, ready to be evaluated.
#[derive(Debug, Clone)]
pub struct TypedExpr {
    /// The type of the expression's value.
    pub kind: ColumnType,
    pub(crate) node: Node,
}

#[derive(Debug, Clone)]
pub(crate) enum Node {
    Column(usize),
    Offset,
    Now,
    /// An array of one value.
    Constant(ArrayRef),
    Chain(Box<TypedExpr>, Vec<Link>),
    Call(Kernel, Vec<TypedExpr>),
    Choice(Box<Choice>),
    /// The first of these values that is not null.
    Coalesce(Vec<TypedExpr>),
    In(Box<TypedExpr>, Vec<TypedExpr>),
}

/// One step of a chain of binary operators, which combines the value so far with `right`.
#[derive(Debug, Clone)]
pub(crate) struct Link {
    pub(crate) operator: BinaryOperator,
    /// The types to which the two operands are cast first.
    pub(crate) operands: [ColumnType; 2],
    pub(crate) right: TypedExpr,
    /// Whether this is an `&&` or `||` that must short-circuit, because `right` could fail for a
    /// row whose result is already decided.
    pub(crate) is_guarded: bool,
}

/// An `if` or a `case`.
#[derive(Debug, Clone)]
pub(crate) struct Choice {
    /// The value that each arm's test is compared with. Without one, the tests are conditions.
    pub(crate) subject: Option<TypedExpr>,
    /// Each arm's test and result.
    pub(crate) arms: Vec<[TypedExpr; 2]>,
    pub(crate) otherwise: TypedExpr,
}

/// The implementation of a function, which computes a column from its arguments' columns.
#[derive(Clone)]
pub(crate) struct Kernel(pub(crate) Arc<KernelFn>);

type KernelFn = dyn Fn(&[ArrayRef], &Frame<'_>) -> Result<ArrayRef, Invalid> + Send + Sync;

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Kernel")
    }
}

impl TypedExpr {
    /// Reads the input column at `position`.
    pub fn column(position: usize, kind: ColumnType) -> Self {
        Self { kind, node: Node::Column(position) }
    }

    /// A null of the type `kind`.
    pub fn null(kind: ColumnType) -> Self {
        Self { kind, node: Node::Constant(new_null_array(&kind.arrow(), 1)) }
    }

    /// Applies `kernel` to the values of `arguments`.
    pub(crate) fn call(
        kind: ColumnType,
        arguments: Vec<Self>,
        kernel: impl Fn(&[ArrayRef], &Frame<'_>) -> Result<ArrayRef, Invalid> + Send + Sync + 'static,
    ) -> Self {
        Self { kind, node: Node::Call(Kernel(Arc::new(kernel)), arguments) }
    }

    /// Applies `kernel` to this expression's value.
    pub(crate) fn map(
        self,
        kind: ColumnType,
        kernel: impl Fn(&ArrayRef) -> Result<ArrayRef, Invalid> + Send + Sync + 'static,
    ) -> Self {
        Self::call(kind, vec![self], move |arguments, _| kernel(&arguments[0]))
    }

    pub(crate) fn cast(self, kind: ColumnType) -> Self {
        if self.kind == kind {
            self
        } else {
            self.map(kind, move |values| strict_cast(values, &kind.arrow()))
        }
    }

    /// The column's position, if the expression is nothing more than a column.
    pub fn as_column(&self) -> Option<usize> {
        match self.node {
            Node::Column(position) => Some(position),
            _ => None,
        }
    }

    /// The total size of the string and blob literals that could end up in the expression's value.
    pub fn constant_bytes(&self) -> usize {
        match (&self.node, self.kind) {
            (Node::Constant(value), ColumnType::String | ColumnType::Blob) => {
                ipc::column_bytes(value)
            }
            (_, ColumnType::String | ColumnType::Blob) => {
                self.children().into_iter().map(Self::constant_bytes).sum()
            }
            _ => 0,
        }
    }

    /// Whether the value depends on `now()`. `columns` says which of the input columns do.
    pub fn reads_clock(&self, columns: &[bool]) -> bool {
        match self.node {
            Node::Now => true,
            Node::Column(position) => columns.get(position) == Some(&true),
            _ => self.children().into_iter().any(|child| child.reads_clock(columns)),
        }
    }

    /// Whether evaluation could fail for some row. Every function call is assumed to.
    pub(crate) fn can_fail(&self) -> bool {
        match &self.node {
            Node::Call(..) => true,
            Node::Chain(_, links) if links.iter().any(|link| link.operator.is_arithmetic()) => true,
            _ => self.children().into_iter().any(Self::can_fail),
        }
    }

    pub(crate) fn children(&self) -> Vec<&Self> {
        match &self.node {
            Node::Column(_) | Node::Offset | Node::Now | Node::Constant(_) => Vec::new(),
            Node::Chain(first, links) => {
                links.iter().map(|link| &link.right).chain([&**first]).collect()
            }
            Node::Call(_, parts) | Node::Coalesce(parts) => parts.iter().collect(),
            Node::Choice(choice) => {
                let arms = choice.arms.iter().flatten();
                choice.subject.iter().chain(arms).chain([&choice.otherwise]).collect()
            }
            Node::In(subject, candidates) => candidates.iter().chain([&**subject]).collect(),
        }
    }
}

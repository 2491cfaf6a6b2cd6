use runnel_model::{Label, Name, Parameters, StreamName};

use crate::{Diagnostic, diagnostic::Locate};

/// Something with the byte offset at which it was written.
#[derive(Debug, Clone, PartialEq)]
pub struct Located<T> {
    pub at: usize,
    pub value: T,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Statement {
    Define(Definition),
    Delete(StreamRef),
    Query(Query),
    CreateTopic { name: Label, if_not_exists: bool, parameters: Parameters },
    AlterTopic { name: Label, parameters: Parameters },
    DropTopic { name: Label, if_exists: bool },
    DropSubscription { id: String, if_exists: bool },
    Show(Listing),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Listing {
    Topics(Option<Label>),
    CreateTopic(Label),
    Subscriptions { topic: Option<Label>, details: bool },
    Streams,
    Columns(StreamRef),
}

/// A stream's name as it was written, perhaps without its database.
#[derive(Debug, Clone, PartialEq)]
pub struct StreamRef {
    pub at: usize,
    pub database: Option<String>,
    pub table: String,
}

impl StreamRef {
    pub fn resolve(&self, default_database: &str) -> Result<StreamName, Diagnostic> {
        StreamName::new(self.database.as_deref().unwrap_or(default_database), &self.table)
            .at(self.at)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Definition {
    pub name: StreamRef,
    pub parent: StreamRef,
    pub operators: Vec<Located<Operator>>,
    /// From its first word to its last.
    pub text: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    pub source: StreamRef,
    /// The leading values of the key for `get`; none for `scan all`.
    pub key: Vec<Expr>,
    pub operators: Vec<Located<Operator>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Operator {
    Filter(Expr),
    Project(Vec<Item>),
    /// An empty key is `const`.
    Partition {
        key: Vec<Located<Name>>,
        count: Located<u64>,
    },
    Aggregate {
        aggregates: Vec<Aggregate>,
        keys: Vec<Item>,
    },
    StoreStream,
    StoreTable {
        key: Vec<Located<Name>>,
    },
    Limit(u64),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Item {
    pub expr: Expr,
    pub alias: Option<Name>,
    /// The expression as it was written, without spaces.
    pub text: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Aggregate {
    pub at: usize,
    pub function: AggregateFunction,
    /// None for `*`.
    pub argument: Option<Expr>,
    pub alias: Option<Name>,
    /// The call as it was written, without spaces.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    Avg,
}

pub type Expr = Located<Term>;

#[derive(Debug, Clone, PartialEq)]
pub enum Term {
    Column(Name),
    Literal(Literal),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    /// Operators of one precedence, from left to right. Flat, so that a long one is not deep.
    Chain(Box<Expr>, Vec<(Located<BinaryOperator>, Expr)>),
    Call(Name, Vec<Expr>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Literal {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    String(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BinaryOperator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

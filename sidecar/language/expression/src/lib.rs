//! Type-checks expressions, and evaluates them over whole Arrow columns.
//!
//! ```text
//! Expr ──Scope::check──► TypedExpr ──evaluate(Frame)──► column
//! ```
//!
//! Checking happens once, when a definition or query is planned, and reports errors with their
//! position in the text. Evaluation happens for each batch, and fails for the whole batch if any
//! row fails. The built-in functions are listed in `function/mod.rs`.
//!
//! Of Runnel's crates, this one may use `runnel-model`, `runnel-rows` and `runnel-syntax`.

mod binary;
mod branches;
mod evaluate;
mod frame;
mod function;
mod growth;
mod scope;
mod times;
mod typed;
mod value;

pub use binary::calculate;
pub use evaluate::evaluate_all;
pub use frame::Frame;
pub use function::pattern;
pub use growth::most_text_bytes;
pub use scope::Scope;
pub use typed::TypedExpr;

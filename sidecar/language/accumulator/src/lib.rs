//! The aggregate functions: what each keeps for one group, and how rows change that.
//!
//! ```text
//! column ──Measure::values──► Values ──► Accumulator ──Measure::results──► column
//!                                           └──► Entries, for state that grows with the rows
//! ```
//!
//! Every function gives the same result in whatever order its rows are added, to the last bit, and
//! can take a row back without leaving a trace of it. A new function must do both too. It needs a
//! name in `runnel-syntax`, an arm in `measure.rs`, and perhaps a new kind of [`Accumulator`].
//!
//! Of Runnel's crates, this one may use `runnel-model`, `runnel-rows` and `runnel-syntax`.

mod accumulator;
mod distinct;
mod effect;
mod entries;
mod exact_sum;
mod extreme;
mod format_1;
mod histogram;
mod measure;
mod moments;
mod partial;
mod series;
mod stored;
mod values;

pub use accumulator::Accumulator;
pub use effect::Effect;
pub use entries::Entries;
pub use measure::Measure;
pub use partial::Partial;
pub use stored::GroupState;
pub use values::Values;

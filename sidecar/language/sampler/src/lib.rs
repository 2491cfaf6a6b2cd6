//! The processors that downsample a topic: tumbling time, changing value and swinging door.
//!
//! A *device* is a combination of tag values, and each device's rows are sampled separately. The
//! [`Sampler`] does no I/O: the caller stores each [`Device`]'s state between batches, and passes
//! it back in. How the rows are cut into batches does not change which are kept.
//!
//! Whether a row is kept can depend on later rows, and must not change when it is delivered again.
//! So the caller stores the output too, in the same commit as the states and its input position.
//!
//! Of Runnel's crates, this one may use `runnel-model` and `runnel-rows`.

mod rules;
mod sampler;
#[cfg(test)]
mod tests;

pub use sampler::{Device, DeviceId, Sampled, Sampler};

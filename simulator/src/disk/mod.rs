//! A model of a disk with a store on it, which can lose what was not synced, fail, fill and rot.

#[cfg(test)]
mod contract;
mod engine;
mod image;
mod volume;

pub(crate) use volume::{Volume, VolumeCopy};

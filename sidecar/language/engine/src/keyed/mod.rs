//! The operators that follow each key's rows in their order of arrival.

pub(crate) mod alert;
pub(crate) mod dedupe;
mod key;
pub(crate) mod lag;

//! Rows from and to text, the same for the command line, HTTP and Kafka.

pub mod formula;
pub mod read;
pub mod write;

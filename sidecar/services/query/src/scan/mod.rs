//! Runs queries. They read a page at a time, so that a result of any size takes bounded memory.

mod run;
mod stream;
mod table;

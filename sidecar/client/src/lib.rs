//! The Rust client for Runnel. It retries through restarts and failovers, and stores no row twice.
//!
//! ```no_run
//! # async fn example(readings: runnel_client::arrow::array::RecordBatch) -> runnel_client::Result<()> {
//! use std::time::Duration;
//! use runnel_client::{Client, ConnectOptions, ConsumerOptions};
//!
//! // Where the pod has mounted its User's Secret. For a local node, use `Client::connect`.
//! let client = Client::connect_with(ConnectOptions::from_credentials("/etc/runnel")?).await?;
//!
//! let mut writer = client.writer();
//! writer.send("nyc.weather", &readings).await?;
//! writer.flush().await?;
//!
//! let mut consumer = client.consumer(ConsumerOptions::new("dashboard", ["readings"])).await?;
//! while let Some(polled) = consumer.poll(Duration::from_secs(10)).await? {
//!     for gap in &polled.gaps {
//!         eprintln!("retention took {} rows of {}", gap.lost_rows, gap.stream);
//!     }
//!     for rows in polled.messages.iter().filter_map(|message| message.rows()) {
//!         println!("{rows:?}");
//!     }
//!     consumer.commit(&polled.messages).await?;
//! }
//! consumer.close().await
//! # }
//! ```
//!
//! Later versions add variants to enums, and fields to the messages in [`proto`]. So match with a
//! wildcard, and build messages with `..Default::default()`.
//!
//! # How the crate is built
//!
//! ```text
//! Client ─┬─► Writer, RowWriter ───┬─► Connection ─► Nodes ─► one gRPC channel
//!         └─► Consumer ─► Session ─┘   (retries)     (failover)
//! ```
//!
//! Of Runnel's crates, this one may use only `runnel-model` and `runnel-proto`. It is a library for
//! applications, so it uses the real clock and real randomness.

mod authorization;
mod buffer;
mod client;
mod cluster;
mod connection;
mod connector;
mod consumer;
mod endpoint;
mod error;
mod message;
mod nodes;
mod options;
mod relay;
mod retry;
mod row_writer;
mod session;
mod settings;
mod value;
mod writer;

pub use arrow;
pub use bytes::Bytes;
pub use client::{Client, Description, Output};
pub use connector::Reporter;
pub use consumer::{Consumer, ConsumerOptions};
pub use error::{Error, Result};
pub use message::{Gap, Message, Polled, Receipt};
pub use options::{ConnectOptions, Login, PasswordSource};
#[doc(hidden)]
pub use relay::Relay;
pub use row_writer::RowWriter;
pub use runnel_model::{
    BadRows, Category, Column, ColumnType, DecimalMark, Format, InputSettings, Invalid, Name,
    Password, Position, TimeColumn, TimeFormat, Zone,
    time::{Precision, Unit},
};
pub use runnel_proto::{self as proto, Reason};
pub use settings::ConnectSettings;
pub use value::Value;
pub use writer::{Checkpoint, Writer};

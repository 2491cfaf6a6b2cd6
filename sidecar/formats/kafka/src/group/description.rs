//! What DescribeGroups reports.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// A group, as DescribeGroups reports it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Description {
    pub state: String,
    pub protocol_type: String,
    pub protocol: String,
    pub members: Vec<DescribedMember>,
}

/// A member, as DescribeGroups reports it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DescribedMember {
    pub id: String,
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    pub protocol_metadata: Bytes,
    pub assignment: Bytes,
}

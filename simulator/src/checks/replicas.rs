//! The replicas of a Raft group hold the same records and rows.

use itertools::Itertools;
use runnel_catalog::GroupId;
use runnel_error::{Reason, Result, error};
use runnel_node::Node;
use runnel_storage::codec;
use xxhash_rust::xxh3::Xxh3;

use crate::{checks::Verdict, workload::client::Client};

/// How many entries a replica has applied, and a hash of all that it holds.
type Digest = (u64, u64);

pub(crate) async fn agree(client: &Client, nodes: usize) -> Verdict {
    let mut all = Vec::new();
    for host in 0..nodes {
        match client.call_node(host, digests).await {
            Ok(digests) => all.extend(digests),
            // A peer's copy would mend it, and so hide that it was lost.
            Err(error) if error.reason == Reason::Damaged => {
                panic!("host {host} has lost a batch: {error}")
            }
            Err(error) => return Err(error.message),
        }
    }
    for (group, digests) in all.into_iter().into_group_map() {
        if !digests.iter().map(|(entries, _)| entries).all_equal() {
            return Err(format!(
                "the replicas of {group} have not applied the same entries: {digests:?}"
            ));
        }
        assert!(digests.iter().all_equal(), "the replicas of {group} differ: {digests:?}");
    }
    Ok(())
}

async fn digests(node: Node) -> Result<Vec<(GroupId, Digest)>> {
    let cluster = node.cluster().ok_or_else(|| error!(Unavailable, "a node is in no cluster"))?;
    let mut digests = Vec::new();
    for (group, member) in cluster.handles.replicas.members() {
        let export = member.export().await?;
        let mut hash = Xxh3::new();
        while let Some(page) = export.next_page().await? {
            hash.update(&codec::encode(&page)?);
        }
        digests.push((group, (export.applied_end(), hash.digest())));
    }
    Ok(digests)
}

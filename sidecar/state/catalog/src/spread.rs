//! Spreads the regions' replicas and leaders evenly over the nodes, with few moves.

use itertools::Itertools;

/// Gives each region `copies` of the `nodes`, or all of them if there are fewer. `before` and the
/// result list each region's nodes, with its leader first.
pub(crate) fn spread<N: Copy + Eq>(before: Vec<Vec<N>>, nodes: &[N], copies: usize) -> Vec<Vec<N>> {
    let copies = copies.min(nodes.len());
    let load =
        |regions: &[Vec<N>], node: &N| regions.iter().filter(|nodes| nodes.contains(node)).count();
    let mut regions = before.clone();
    regions.iter_mut().for_each(|holders| holders.retain(|node| nodes.contains(node)));

    // Bring each region to the right number of replicas.
    for region in 0..regions.len() {
        while regions[region].len() > copies
            && let Some(busiest) =
                regions[region].iter().position_max_by_key(|node| load(&regions, node))
        {
            regions[region].remove(busiest);
        }
        while regions[region].len() < copies
            && let Some(idlest) = nodes
                .iter()
                .filter(|node| !regions[region].contains(node))
                .min_by_key(|node| load(&regions, node))
        {
            regions[region].push(*idlest);
        }
    }

    // Move replicas until no node has two more than another.
    while let Some((idlest, busiest)) = nodes.iter().minmax_by_key(|node| load(&regions, node)).into_option()
        && load(&regions, busiest) > load(&regions, idlest) + 1
        // A replica that does not exist yet costs nothing to move.
        && let Some((holders, _)) = regions
            .iter_mut()
            .zip(&before)
            .filter(|(holders, _)| holders.contains(busiest) && !holders.contains(idlest))
            .min_by_key(|(_, before)| before.contains(busiest))
    {
        holders.retain(|node| node != busiest);
        holders.push(*idlest);
    }

    while let Some((region, index)) = better_leader(&regions) {
        regions[region].swap(0, index);
    }
    regions
}

/// Finds a region with a node that leads at least two regions fewer than the region's leader does.
/// Returns the region, and the index of that node in it.
fn better_leader<N: Eq>(regions: &[Vec<N>]) -> Option<(usize, usize)> {
    let led = |node: &N| regions.iter().filter(|holders| holders.first() == Some(node)).count();
    regions.iter().enumerate().find_map(|(region, holders)| {
        let index = holders.iter().position_min_by_key(|node| led(node))?;
        (led(&holders[0]) > led(&holders[index]) + 1).then_some((region, index))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn imbalance(nodes: &[u8], holds: impl Fn(&u8) -> usize) -> usize {
        let (least, most) = nodes.iter().map(holds).minmax().into_option().unwrap();
        most - least
    }

    proptest! {
        #[test]
        fn any_history_ends_balanced_and_stable(
            count in 1..20_usize,
            steps in prop::collection::vec((1..8_u8, 1..5_usize), 1..5),
        ) {
            let mut regions = vec![Vec::new(); count];
            for (size, copies) in steps {
                let nodes = (0..size).collect_vec();
                regions = spread(regions, &nodes, copies);
                for holders in &regions {
                    prop_assert_eq!(holders.len(), copies.min(nodes.len()));
                    prop_assert!(holders.iter().all_unique() && holders.iter().all(|node| *node < size));
                }
                prop_assert!(imbalance(&nodes, |node| regions.iter().filter(|holders| holders.contains(node)).count()) <= 1);
                prop_assert_eq!(&spread(regions.clone(), &nodes, copies), &regions);
            }
        }
    }

    #[test]
    fn growing_moves_copies_only_to_the_new_nodes_and_shares_the_leaders() {
        let three = spread(vec![Vec::new(); 8], &[0, 1, 2], 3);
        let nodes = [0, 1, 2, 3, 4];
        let five = spread(three, &nodes, 3);
        assert_eq!(five.iter().flatten().filter(|node| **node > 2).count(), 9);
        assert_eq!(
            imbalance(&nodes, |node| five.iter().filter(|holders| holders[0] == *node).count()),
            1
        );
    }
}

//! Spreads the regions' replicas and leaders evenly over the nodes, with few moves.

use itertools::{Itertools, iproduct};

/// Gives each region `copies` of the `nodes`, or all of them if there are fewer. `before` and the
/// result list each region's nodes, with its leader first. Different zones matter more than an even load.
pub(crate) fn spread<N: Copy + Eq>(
    before: Vec<Vec<N>>,
    nodes: &[N],
    copies: usize,
    share_a_zone: impl Fn(&N, &N) -> bool,
) -> Vec<Vec<N>> {
    let copies = copies.min(nodes.len());
    let load =
        |regions: &[Vec<N>], node: &N| regions.iter().filter(|nodes| nodes.contains(node)).count();
    // How many of the `holders`, apart from `leaving`, are in the zone of `node`.
    let neighbours = |holders: &[N], leaving: &N, node: &N| {
        holders.iter().filter(|holder| *holder != leaving && share_a_zone(holder, node)).count()
    };
    let mut regions = before.clone();
    regions.iter_mut().for_each(|holders| holders.retain(|node| nodes.contains(node)));

    // Bring each region to the right number of replicas.
    for region in 0..regions.len() {
        while regions[region].len() > copies
            && let Some(busiest) = regions[region].iter().position_max_by_key(|node| {
                (neighbours(&regions[region], node, node), load(&regions, node))
            })
        {
            regions[region].remove(busiest);
        }
        while regions[region].len() < copies
            && let Some(idlest) = nodes
                .iter()
                .filter(|node| !regions[region].contains(node))
                .min_by_key(|node| (neighbours(&regions[region], node, node), load(&regions, node)))
        {
            regions[region].push(*idlest);
        }
    }

    // Move replicas until no move makes a region's zones more varied, or else the load more even.
    loop {
        let loads =
            nodes.iter().map(|node| (node, load(&regions, node).cast_signed())).collect_vec();
        let moves = iproduct!(regions.iter().enumerate(), &loads, &loads).filter_map(
            |((region, holders), &(from, from_load), &(to, to_load))| {
                if !holders.contains(from) || holders.contains(to) {
                    return None;
                }
                let variety = neighbours(holders, from, from).cast_signed()
                    - neighbours(holders, from, to).cast_signed();
                let gain = (variety, from_load - to_load - 1);
                // A replica that does not exist yet costs nothing to move.
                (gain > (0, 0)).then_some((
                    (gain, !before[region].contains(from)),
                    region,
                    *from,
                    *to,
                ))
            },
        );
        let Some((_, region, from, to)) = moves.max_by_key(|(gain, ..)| *gain) else { break };
        regions[region].retain(|node| *node != from);
        regions[region].push(to);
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
                regions = spread(regions, &nodes, copies, |_, _| false);
                for holders in &regions {
                    prop_assert_eq!(holders.len(), copies.min(nodes.len()));
                    prop_assert!(holders.iter().all_unique() && holders.iter().all(|node| *node < size));
                }
                prop_assert!(imbalance(&nodes, |node| regions.iter().filter(|holders| holders.contains(node)).count()) <= 1);
                prop_assert_eq!(&spread(regions.clone(), &nodes, copies, |_, _| false), &regions);
            }
        }
    }

    #[test]
    fn growing_moves_copies_only_to_the_new_nodes_and_shares_the_leaders() {
        let three = spread(vec![Vec::new(); 8], &[0, 1, 2], 3, |_, _| false);
        let nodes = [0, 1, 2, 3, 4];
        let five = spread(three, &nodes, 3, |_, _| false);
        assert_eq!(five.iter().flatten().filter(|node| **node > 2).count(), 9);
        assert_eq!(
            imbalance(&nodes, |node| five.iter().filter(|holders| holders[0] == *node).count()),
            1
        );
    }

    proptest! {
        #[test]
        fn copies_lie_in_as_many_zones_as_there_are(zones in prop::collection::vec(0..4_u8, 1..10), copies in 1..5_usize) {
            let nodes = (0..zones.len()).collect_vec();
            let share_a_zone = |one: &usize, other: &usize| zones[*one] == zones[*other];
            let unaware = spread(vec![Vec::new(); 8], &nodes, copies, |_, _| false);
            let regions = spread(unaware, &nodes, copies, share_a_zone);
            for holders in &regions {
                let used = holders.iter().map(|node| zones[*node]).unique().count();
                prop_assert_eq!(used, zones.iter().unique().count().min(copies));
            }
            prop_assert_eq!(&spread(regions.clone(), &nodes, copies, share_a_zone), &regions);
        }
    }
}

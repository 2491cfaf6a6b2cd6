//! Spreads regions and their leaders evenly over nodes, moving few.

use itertools::Itertools;

/// Gives each region `copies` of the `nodes`, or all if there are fewer. Its leader comes first.
pub(super) fn spread<N: Copy + Eq>(before: Vec<Vec<N>>, nodes: &[N], copies: usize) -> Vec<Vec<N>> {
    let copies = copies.min(nodes.len());
    let load = |regions: &[Vec<N>], node: &N| regions.iter().filter(|it| it.contains(node)).count();
    let mut regions = before.clone();
    regions.iter_mut().for_each(|holders| holders.retain(|node| nodes.contains(node)));

    for region in 0..regions.len() {
        while regions[region].len() > copies
            && let Some(busiest) =
                regions[region].iter().position_max_by_key(|it| load(&regions, it))
        {
            regions[region].remove(busiest);
        }
        while regions[region].len() < copies
            && let Some(idlest) = nodes
                .iter()
                .filter(|it| !regions[region].contains(it))
                .min_by_key(|it| load(&regions, it))
        {
            regions[region].push(*idlest);
        }
    }

    while let Some((idlest, busiest)) = nodes.iter().minmax_by_key(|it| load(&regions, it)).into_option()
        && load(&regions, busiest) > load(&regions, idlest) + 1
        // A copy that has yet to be made costs nothing to move.
        && let Some((holders, _)) = regions
            .iter_mut()
            .zip(&before)
            .filter(|(holders, _)| holders.contains(busiest) && !holders.contains(idlest))
            .min_by_key(|(_, before)| before.contains(busiest))
    {
        holders.retain(|node| node != busiest);
        holders.push(*idlest);
    }

    while let Some((region, place)) = better_leader(&regions) {
        regions[region].swap(0, place);
    }
    regions
}

/// A region, and the place in it of a node that leads at least two regions fewer than its leader.
fn better_leader<N: Eq>(regions: &[Vec<N>]) -> Option<(usize, usize)> {
    let led = |node: &N| regions.iter().filter(|holders| holders.first() == Some(node)).count();
    regions.iter().enumerate().find_map(|(region, holders)| {
        let place = holders.iter().position_min_by_key(|node| led(node))?;
        (led(&holders[0]) > led(&holders[place]) + 1).then_some((region, place))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn counts(nodes: &[u8], holds: impl Fn(&u8) -> usize) -> usize {
        let (least, most) = nodes.iter().map(holds).minmax().into_option().unwrap();
        most - least
    }

    proptest! {
        #[test]
        fn any_history_ends_even_and_at_rest(
            count in 1..20_usize,
            steps in prop::collection::vec((1..8_u8, 1..5_usize), 1..5),
        ) {
            let mut regions = vec![Vec::new(); count];
            for (size, copies) in steps {
                let nodes = (0..size).collect_vec();
                regions = spread(regions, &nodes, copies);
                for holders in &regions {
                    prop_assert_eq!(holders.len(), copies.min(nodes.len()));
                    prop_assert!(holders.iter().all_unique() && holders.iter().all(|it| *it < size));
                }
                prop_assert!(counts(&nodes, |node| regions.iter().filter(|it| it.contains(node)).count()) <= 1);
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
        assert_eq!(counts(&nodes, |node| five.iter().filter(|it| it[0] == *node).count()), 1);
    }
}

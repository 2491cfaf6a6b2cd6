//! Moves a processor's state for each device to the partition that a raise has given that device.

use itertools::Itertools;
use runnel_catalog::{Assignment, Cursor};
use runnel_cluster::{Handler, Rpc};
use runnel_error::{Result, blocking};
use runnel_language::{Device, KeyRange, Sampler};
use runnel_region::{Command, MovedDevices, PageLimits, RowShape};
use runnel_storage::codec;
use serde::{Deserialize, Serialize};

use crate::{service::ConsumerGroups, view::StreamView};

/// Asks the leader of a partition's region to hand over the devices that leave it at the end of `generation`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HandOver {
    pub(crate) input: Cursor,
    pub(crate) generation: u16,
    pub(crate) catalog_version: u64,
}

impl Rpc for HandOver {
    const NAME: &str = "HandOver";
    type Response = ();
}

impl Handler<HandOver> for ConsumerGroups {
    /// A state is removed only once its new partition has it, so an interrupted handover can be repeated.
    async fn handle(
        &self,
        HandOver { input, generation, catalog_version }: HandOver,
    ) -> Result<()> {
        let catalog = self.catalog.at_least(catalog_version).await?;
        let is_input = |each: &Assignment| {
            each.partition.stream == input.partition.stream && each.sampled_into.is_some()
        };
        let inputs = catalog.assignments_of_reader(input.reader).filter(is_input).collect_vec();
        let find = |index: u16| inputs.iter().find(|each| each.partition.index == index);
        let (Some(own), Some(topic)) =
            (find(input.partition.index), catalog.topic_of(input.reader))
        else {
            return Ok(());
        };
        let spread = own.stream.partitionings().nth(usize::from(generation) + 1);
        let Some((spread, samples)) =
            spread.filter(|spread| spread.depends_on_rows()).zip(own.sampled_into)
        else {
            return Ok(());
        };
        if Cursor::from(own).epoch != input.epoch {
            return Ok(());
        }
        let leader = self.regions.leader(own.region).await?;
        let StreamView { schema, shown, .. } = StreamView::unfiltered(topic, &own.stream);
        let sampler =
            Sampler { processor: topic.settings.processor(), schema: &schema, compared: shown };
        let limits = PageLimits::of(RowShape::of(&schema), 1);
        let send = async |to: &Assignment, devices| {
            let Cursor { reader, partition, epoch, .. } = to.into();
            let samples = to.sampled_into.unwrap_or(samples);
            let moved = MovedDevices { reader, epoch, input: partition, samples, devices };
            self.regions.submit(to.region, Command::MoveDevices(Box::new(moved)))?.await.map(drop)
        };

        let mut rest = Some(KeyRange::ALL);
        while let Some(keys) = rest {
            let replica = leader.clone();
            let page =
                blocking(&self.env, move || replica.table(samples, None).page(&keys, limits))
                    .await?;
            rest = page.rest;
            let devices: Vec<Device> =
                page.records.iter().map(|(_, state)| codec::decode(state)).try_collect()?;
            let targets = spread.assign(&schema, &sampler.last_kept(&devices)?)?;
            let keyed = page.records.into_iter().map(|(key, _)| key).zip(devices);
            let by_target = targets.into_iter().zip(keyed).into_group_map();
            for (index, devices) in by_target.into_iter().sorted_by_key(|(index, _)| *index) {
                let Some(target) = find(index).filter(|_| index != own.partition.index) else {
                    continue;
                };
                let first_offset =
                    own.stream.end_of_generation(generation, index).unwrap_or(0).cast_signed();
                let (mut coming, mut leaving) = (Vec::new(), Vec::new());
                for (key, device) in devices {
                    let holds_row = device.holds_row();
                    coming.push((
                        (key.clone(), Some(codec::encode(&device.moved_to(first_offset))?)),
                        holds_row,
                    ));
                    leaving.push(((key, None), holds_row));
                }
                send(target, coming).await?;
                send(own, leaving).await?;
            }
        }
        Ok(())
    }
}

//! The processors that downsample a topic, and their parameters.

use super::definition::{PROCESSOR_KEY_PREFIX, TopicDefinition};
use crate::{
    invalid,
    invalid::{Invalid, choose, not_one_of},
};

const INTERVAL_KEY: &str = "processor.tumbling-time.interval-seconds";
const DEFAULT_INTERVAL_SECONDS: u64 = 60;
const CHANGING_VALUE_KEYS: [&str; 3] = [
    "processor.changing-value.compression-deviation",
    "processor.changing-value.min-time-interval",
    "processor.changing-value.max-time-interval",
];
const SWINGING_DOOR_KEYS: [&str; 3] = [
    "processor.sdt.compression-deviation",
    "processor.sdt.min-time-interval",
    "processor.sdt.max-time-interval",
];

/// How a topic downsamples the rows of each device.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Processor {
    DoNothing,
    TumblingTime { interval_nanos: u64 },
    ChangingValue(Tolerance),
    SwingingDoor(Tolerance),
}

/// The parameters of the changing-value and swinging-door processors.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tolerance {
    pub deviation: f64,
    /// A row is dropped if it is closer in time than this to the last row that was kept.
    pub min_interval_nanos: u64,
    /// A row is always kept if it is at least this far in time from the last row that was kept.
    pub max_interval_nanos: Option<u64>,
}

impl TopicDefinition {
    pub(super) fn processor(&self) -> Result<Processor, Invalid> {
        type Read = fn(&TopicDefinition) -> Result<Processor, Invalid>;
        const PROCESSORS: [(&str, (&[&str], Read)); 4] = [
            ("do-nothing-processor", (&[], |_| Ok(Processor::DoNothing))),
            ("tumbling-time-sampling-processor", (&[INTERVAL_KEY], TopicDefinition::tumbling_time)),
            (
                "changing-value-sampling-processor",
                (&CHANGING_VALUE_KEYS, |definition| {
                    definition.tolerance(CHANGING_VALUE_KEYS).map(Processor::ChangingValue)
                }),
            ),
            (
                "sdt-sampling-processor",
                (&SWINGING_DOOR_KEYS, |definition| {
                    definition.tolerance(SWINGING_DOOR_KEYS).map(Processor::SwingingDoor)
                }),
            ),
        ];
        let name = self.get("processor").unwrap_or(PROCESSORS[0].0);
        let (own_keys, read) = choose("the processor", name, &PROCESSORS)?;
        let Some(stray) = self
            .keys()
            .find(|key| key.starts_with(PROCESSOR_KEY_PREFIX) && !own_keys.contains(key))
        else {
            return read(self);
        };
        Err(match PROCESSORS.iter().find(|(_, (keys, _))| keys.contains(&stray)) {
            Some((owner, _)) => {
                invalid!("{stray} is for the processor {owner}, and this topic's is {name}")
            }
            None if own_keys.is_empty() => invalid!("{name} takes no parameters, so not {stray:?}"),
            None => not_one_of("the parameter", stray, own_keys),
        })
    }

    fn tumbling_time(&self) -> Result<Processor, Invalid> {
        let seconds = self.whole_number(INTERVAL_KEY, 1)?.unwrap_or(DEFAULT_INTERVAL_SECONDS);
        Ok(Processor::TumblingTime { interval_nanos: seconds.saturating_mul(1_000_000_000) })
    }

    fn tolerance(
        &self,
        [deviation_key, min_key, max_key]: [&str; 3],
    ) -> Result<Tolerance, Invalid> {
        let text = self.get(deviation_key).unwrap_or("0");
        let deviation =
            text.trim().parse().ok().filter(|deviation| (0.0..f64::INFINITY).contains(deviation));
        let deviation = deviation.ok_or_else(|| {
            invalid!("{deviation_key} {text:?} must be a number that is 0 or more, like 0.5")
        })?;
        let min = self.whole_number(min_key, 0)?.unwrap_or(0);
        let max = self.whole_number(max_key, 0)?;
        if max.is_some_and(|max| max < min) {
            return Err(invalid!("{min_key} is greater than {max_key}"));
        }
        let nanos =
            |ticks: u64| ticks.saturating_mul(self.precision.nanos_per_tick().cast_unsigned());
        Ok(Tolerance {
            deviation,
            min_interval_nanos: nanos(min),
            max_interval_nanos: max.map(nanos),
        })
    }

    fn whole_number(&self, key: &str, least: u64) -> Result<Option<u64>, Invalid> {
        let read = |text: &str| {
            let number = text.trim().parse().ok().filter(|number| *number >= least);
            number.ok_or_else(|| {
                invalid!("{key} {text:?} must be a whole number that is {least} or more")
            })
        };
        self.get(key).map(read).transpose()
    }
}

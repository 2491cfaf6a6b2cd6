#![no_main]

use runnel_model::MqttTopic;
use runnel_text::read::{Message, Target, messages};

// The first line is a pattern of topics, and each of the others is a payload.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.split(|byte| *byte == b'\n');
    let topic = String::from_utf8_lossy(lines.next().unwrap());
    let pattern = topic.parse::<MqttTopic>().ok();
    let names = pattern.as_ref().map(MqttTopic::tags).unwrap_or_default();
    let tags = pattern.map(|pattern| pattern.values_in(&topic)).unwrap_or_default();
    let message = |payload: &[u8]| Message { payload: payload.to_vec().into(), tags: tags.clone(), time_nanos: 0 };
    let all: Vec<_> = lines.map(message).collect();
    if let Some(rows) = messages(&all, &names, Target::default(), 0, 1 << 20).unwrap() {
        assert_eq!(rows.batch.column(0).null_count(), 0);
    }
});

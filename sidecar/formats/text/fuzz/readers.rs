//! Checks that no input makes a reader panic, and that a node accepts every batch that one returns.

#![no_main]

use libfuzzer_sys::fuzz_target;
use runnel_model::{Column, Incoming, InputSettings, Schema, time::Precision};
use runnel_text::read::{Chunker, Converter, Lookahead, Options, Parser, Rules, Target, whole};

const NOW_NANOS: i64 = 1_798_761_600_000_000_000;
const LIMIT_BYTES: usize = 1 << 20;

fuzz_target!(|input: &[u8]| {
    // The input's length picks the options, so that no byte of the input is spent on them.
    let (options, target) = setting(input.len() % 8);
    let stream = Schema::new(target.columns.iter().skip(1).cloned()).unwrap();
    let rules = Rules::new(options, target, NOW_NANOS).unwrap();

    if let Ok(Some(read)) = whole(|| input, None, &rules, LIMIT_BYTES) {
        let incoming = Incoming::new(&read.batch).unwrap();
        let schema = stream.extended(incoming.new_columns(&stream).unwrap()).unwrap();
        incoming.conform(&schema, Precision::default(), NOW_NANOS).unwrap();
    }

    let mut lookahead = Lookahead::new(Converter::new(rules.clone()));
    let mut chunker = Chunker::new(rules.clone());
    let _ = Parser::new(rules, None).live().records(&mut &*input, &drop, &mut |record| {
        chunker.push(record)?;
        lookahead.push(chunker.take().unwrap(), &drop)
    });
    let _ = lookahead.finish(&drop);
});

fn setting(choice: usize) -> (Options, Target) {
    let mut options = Options::default();
    let mut target = Target::default();
    let InputSettings { time_column, time_format, time_zone, decimal, records, bad_rows, .. } =
        &mut options.settings;
    *bad_rows = (choice % 2 == 1).then_some(runnel_model::BadRows::SetAside);
    match choice {
        0 => *time_zone = "Europe/Berlin".parse().ok(),
        1 => *time_column = "date,time".parse().ok(),
        2 => *time_format = "%d.%m.%Y %H:%M".parse().ok(),
        3 => (*decimal, *records) = (",".parse().ok(), "data".parse().ok()),
        4 => {
            let columns = [
                ("event_time", "timestamp"),
                ("temp", "decimal(9,2)"),
                ("n", "int32"),
                ("rh", "timestamp"),
            ];
            target.columns =
                columns.map(|(name, kind)| Column::parse(name, kind, "").unwrap()).into();
        }
        5 => target.may_be_outdated = true,
        _ => {}
    }
    (options, target)
}

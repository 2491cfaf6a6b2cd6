//! Runs the steps of parsing a CSV file, and tells the user which lines it skips.

use runnel_model::{Invalid, invalid};
use runnel_records::{Emit, Parsed, Record, Remark, Rules, Source, excerpt};

use crate::{
    layout::Layout,
    line::Line,
    role::Role,
    split::{Delimiter, Split, Splitter},
    table::Table,
};

/// How many skipped lines are reported one by one. Any further ones are only counted.
const MAX_SKIP_REMARKS: u64 = 8;

/// Parses `source` as CSV, and passes each row to `emit`. Without a `delimiter`, it is detected.
pub fn parse(
    mut source: Source<'_>,
    delimiter: Option<u8>,
    rules: &Rules,
    remark: Remark<'_>,
    emit: Emit<'_>,
) -> Result<(), Invalid> {
    let Some(layout) = find_layout(&mut source, delimiter, rules)? else {
        return without_header(source, delimiter, rules);
    };
    let header_line = layout.header().number;
    let has_seen_enough = source.is_complete() || layout.has_full_sample();
    let mut splitter = Splitter::new(source, layout.delimiter);
    check_preamble(&layout, &mut splitter, rules)?;
    layout.check(rules)?;
    let mut table = Table::new(&layout, has_seen_enough, rules)?;
    match (layout.above().is_empty() && rules.options.header_line.is_none(), header_line) {
        (true, _) | (_, 1) => {}
        (_, 2) => remark("line 1 is above the header, and is left out".into()),
        _ => {
            remark(format!("lines 1 to {} are above the header, and are left out", header_line - 1))
        }
    }

    if rules.sets_aside() {
        splitter.keep_raw_records();
    }
    let mut skipped = 0;
    loop {
        let split = match splitter.next_record() {
            Ok(Some(split)) => split,
            Ok(None) => break,
            Err(cause) => {
                set_aside(&mut splitter, cause, emit)?;
                continue;
            }
        };
        let Split { line, text, spans } = split;
        let reason = match table.role(split, rules)? {
            Role::Row => {
                emit(Parsed::Record(Record { line, headings: &table.headings, text, spans }))?;
                continue;
            }
            Role::Ragged(cause) => {
                set_aside(&mut splitter, cause, emit)?;
                continue;
            }
            Role::Blank | Role::NewHeader => continue,
            Role::RepeatedHeader => "repeats the header",
            Role::Skipped(reason) => reason,
        };
        skipped += 1;
        if skipped <= MAX_SKIP_REMARKS {
            remark(format!("line {line} {reason}, and is left out: {:?}", excerpt(text)));
        }
    }
    if skipped > MAX_SKIP_REMARKS {
        remark(format!("{} more lines are not rows, and are left out", skipped - MAX_SKIP_REMARKS));
    }
    Ok(())
}

/// Emits the splitter's current record as broken. Fails with `cause` if it cannot be set aside.
fn set_aside(
    splitter: &mut Splitter<Source<'_>>,
    cause: Invalid,
    emit: Emit<'_>,
) -> Result<(), Invalid> {
    match splitter.recover()? {
        Some(text) => emit(Parsed::broken(&cause, text)),
        None => Err(cause),
    }
}

/// Finds the layout, reading no more of the input than it takes to see a header with a row beneath
/// it.
fn find_layout(
    source: &mut Source<'_>,
    delimiter: Option<u8>,
    rules: &Rules,
) -> Result<Option<Layout>, Invalid> {
    loop {
        let head = source.head();
        let was_complete = source.is_complete();
        let whole_lines = match was_complete {
            true => head,
            false => &head[..memchr::memrchr(b'\n', head).map_or(0, |last| last + 1)],
        };
        let layout = Layout::find(whole_lines, delimiter, rules);
        if was_complete || layout.as_ref().is_some_and(Layout::has_rows) {
            return Ok(layout);
        }
        if !source.extend_head()? && !source.is_complete() {
            return Ok(layout);
        }
    }
}

/// Reads up to the end of the header. A line above it that cannot be split is an error, since it
/// may have been the real header. It is skipped only if the header is certain: the user named its
/// line, or it has a time column.
fn check_preamble(
    layout: &Layout,
    splitter: &mut Splitter<Source<'_>>,
    rules: &Rules,
) -> Result<(), Invalid> {
    let header = layout.header();
    let is_sure = rules.options.header_line.is_some() || layout.is_timed();
    if is_sure {
        (1..header.number).try_for_each(|_| splitter.skip_line().map(drop))?;
    }
    while splitter.next_record()?.is_some_and(|split| split.line < header.number) {}
    Ok(())
}

/// Handles an input in which no header was found. That is fine if the input is empty or holds only
/// comments, and otherwise an error.
fn without_header(source: Source<'_>, delimiter: Option<u8>, rules: &Rules) -> Result<(), Invalid> {
    if let Some(line) = rules.options.header_line {
        return Err(invalid!("--header-line: line {line} has no names"));
    }
    let mut splitter = Splitter::new(source, Delimiter::Byte(delimiter.unwrap_or(b',')));
    while let Some(split) = splitter.next_record()? {
        let line = Line::new(split, rules);
        if line.width() > 0
            && !line.is_comment
            && !line.is_ruler()
            && !split.text.starts_with("sep=")
        {
            return Err(invalid!(
                "no header is found above line {}; give its number with --header-line",
                line.number
            ));
        }
    }
    Ok(())
}

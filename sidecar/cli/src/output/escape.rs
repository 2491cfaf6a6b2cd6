/// Escapes control characters other than `allowed`, and those that set the direction of text.
/// Stored text could otherwise send commands to the terminal, or make a line read backwards.
pub(super) fn printable(text: &str, allowed: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let sets_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match (c.is_control() || sets_direction) && !allowed.contains(&c) {
            true => safe.extend(c.escape_default()),
            false => safe.push(c),
        }
    }
    safe
}

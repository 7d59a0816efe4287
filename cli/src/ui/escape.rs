//! Keeps users' text from moving the cursor, setting the title or turning a line around.

use std::fmt::Write;

fn is_unsafe(c: char) -> bool {
    // Besides the controls: the line and paragraph separators, and what overrides the direction of text.
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escape(text: &str) -> String {
    escape_bytes(text.as_bytes())
}

/// What is not UTF-8 becomes `\xNN`.
pub fn escape_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                _ if !is_unsafe(c) => text.push(c),
                _ if c.is_ascii() => text.extend((c as u8).escape_ascii().map(char::from)),
                _ => text.extend(c.escape_unicode()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// JSON itself escapes only what is below a space. The value stays the same.
pub fn json(encoded: String) -> String {
    let is_left = |c: char| c > ' ' && is_unsafe(c);
    if !encoded.contains(is_left) {
        return encoded;
    }
    encoded.chars().fold(String::new(), |mut text, c| {
        let _ = if is_left(c) { write!(text, "\\u{:04x}", c as u32) } else { text.write_char(c) };
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_act_on_changes() {
        assert_eq!(escape("é \"日\"\x1b[2J\r\n\x7f\u{9b}\u{202e}"), r#"é "日"\x1b[2J\r\n\x7f\u{9b}\u{202e}"#);
        assert_eq!(escape_bytes(b"a\xff\x9b"), r"a\xff\x9b");
        let text = "é\x1b\x7f\u{9b}\u{202e}";
        let encoded = json(serde_json::to_string(text).unwrap());
        assert!(!encoded.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&encoded).unwrap(), text);
    }
}

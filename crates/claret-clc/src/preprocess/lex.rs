//! Splits text into preprocessing tokens.

use crate::diagnostic::{Location, Result, fail};
use crate::limits::MAX_TOKENS;
use crate::token::{Kind, PUNCTUATORS, Symbol, Symbols, Token};

const DIGRAPHS: &[(&str, &str)] =
    &[("%:%:", "##"), ("%:", "#"), ("<:", "["), (":>", "]"), ("<%", "{"), ("%>", "}")];

/// The tokens of `text`, whose first byte is at `start`, and then an `End`.
pub fn tokens(text: &[u8], start: u32, symbols: &mut Symbols) -> Result<Vec<Token>> {
    let mut tokens = Vec::with_capacity((text.len() / 4).min(MAX_TOKENS));
    let mut position = 0;
    let mut starts_line = true;
    let mut follows_space = false;
    loop {
        let rest = &text[position..];
        let at = Location(start + position as u32);
        let space = match rest {
            [] => {
                tokens
                    .push(Token { starts_line: true, ..Token::new(Kind::End, Symbol::EMPTY, at) });
                return Ok(tokens);
            }
            [b'\n', ..] => {
                starts_line = true;
                1
            }
            [b' ' | b'\t' | b'\x0b' | b'\x0c' | b'\0', ..] => 1,
            [b'/', b'/', ..] => line_length(rest),
            [b'/', b'*', body @ ..] => match body.windows(2).position(|pair| pair == b"*/") {
                Some(length) => length + 4,
                None => return fail(at, "this comment does not end"),
            },
            _ => 0,
        };
        if space > 0 {
            position += space;
            follows_space = true;
            continue;
        }
        if tokens.len() == MAX_TOKENS {
            return fail(at, format!("the source has more than {MAX_TOKENS} tokens"));
        }
        let (kind, symbol, length) = first_token(rest, symbols);
        tokens.push(Token { kind, symbol, at, starts_line, follows_space, is_painted: false });
        position += length;
        starts_line = false;
        follows_space = false;
    }
}

fn line_length(text: &[u8]) -> usize {
    text.iter().position(|&byte| byte == b'\n').unwrap_or(text.len())
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// The token that `text` starts with, and its length.
pub fn first_token(text: &[u8], symbols: &mut Symbols) -> (Kind, Symbol, usize) {
    let (kind, length) = match *text {
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let goes_on = |pair: &&[u8]| match pair {
                [b'e' | b'E' | b'p' | b'P', b'+' | b'-'] | [_, b'.'] => true,
                _ => is_in_name(pair[1]),
            };
            (Kind::Number, 1 + text.windows(2).take_while(goes_on).count())
        }
        [first, ..] if is_in_name(first) => {
            (Kind::Name, text.iter().take_while(|&&byte| is_in_name(byte)).count())
        }
        [mark @ (b'"' | b'\''), ..] => match quoted_length(text, mark) {
            Some(length) => (if mark == b'"' { Kind::String } else { Kind::Character }, length),
            None => (Kind::Stray, line_length(text)),
        },
        _ => match punctuator(text) {
            Some((symbol, length)) => return (Kind::Punctuator, symbol, length),
            None => (Kind::Stray, 1),
        },
    };
    (kind, symbols.intern(&text[..length]), length)
}

fn punctuator(text: &[u8]) -> Option<(Symbol, usize)> {
    let starts_with = |it: &str| it.as_bytes()[0] == text[0] && text.starts_with(it.as_bytes());
    if let Some((digraph, meaning)) = DIGRAPHS.iter().find(|(digraph, _)| starts_with(digraph)) {
        return Some((punctuator(meaning.as_bytes())?.0, digraph.len()));
    }
    let position = PUNCTUATORS.iter().position(|it| starts_with(it))?;
    Some((Symbol::punctuator(position), PUNCTUATORS[position].len()))
}

fn quoted_length(text: &[u8], mark: u8) -> Option<usize> {
    let mut length = 1;
    loop {
        match *text.get(length)? {
            b'\n' => return None,
            b'\\' => length += 2,
            byte if byte == mark => return Some(length + 1),
            _ => length += 1,
        }
    }
}

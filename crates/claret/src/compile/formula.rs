//! The value of a dimension whose name is a formula of others, such as `past + length`.
//!
//! Exporters write these in Python's or SymPy's notation, so `/` is exact and `//` rounds down.

/// A longer name is no formula. This bounds the depth of the recursive descent.
const LONGEST: usize = 256;

/// The value of `text`, if it is a formula and `value_of` knows each of its names.
pub fn evaluate(text: &str, value_of: &dyn Fn(&str) -> Option<f64>) -> Option<f64> {
    if text.len() > LONGEST {
        return None;
    }
    let mut parser = Parser { rest: text, value_of };
    parser.sum().filter(|_| parser.rest.trim().is_empty())
}

struct Parser<'a> {
    rest: &'a str,
    value_of: &'a dyn Fn(&str) -> Option<f64>,
}

impl<'a> Parser<'a> {
    /// Passes over `token`, if that is next.
    fn takes(&mut self, token: &str) -> bool {
        let after = self.rest.trim_start().strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let end = text.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.');
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.rest = rest;
        word
    }

    fn sum(&mut self) -> Option<f64> {
        let mut value = self.product()?;
        loop {
            if self.takes("+") {
                value += self.product()?;
            } else if self.takes("-") {
                value -= self.product()?;
            } else {
                return Some(value);
            }
        }
    }

    fn product(&mut self) -> Option<f64> {
        let mut value = self.factor()?;
        loop {
            if self.takes("*") {
                value *= self.factor()?;
            } else if self.takes("//") {
                value = (value / self.factor()?).floor();
            } else if self.takes("/") {
                value /= self.factor()?;
            } else if self.takes("%") {
                value = value.rem_euclid(self.factor()?);
            } else {
                return Some(value);
            }
        }
    }

    fn factor(&mut self) -> Option<f64> {
        if self.takes("-") {
            return Some(-self.factor()?);
        }
        let base = self.operand()?;
        Some(if self.takes("**") { base.powf(self.factor()?) } else { base })
    }

    /// A number, a name, a call, or a formula in brackets.
    fn operand(&mut self) -> Option<f64> {
        let word = self.word();
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            return word.parse().ok();
        } else if !self.takes("(") {
            return (self.value_of)(word);
        }
        let mut arguments = vec![self.sum()?];
        while self.takes(",") {
            arguments.push(self.sum()?);
        }
        if !self.takes(")") {
            return None;
        }
        Some(match (word.to_lowercase().as_str(), &arguments[..]) {
            ("", &[value]) => value,
            ("floor", &[value]) => value.floor(),
            ("ceil" | "ceiling", &[value]) => value.ceil(),
            ("min", &[a, b]) => a.min(b),
            ("max", &[a, b]) => a.max(b),
            ("mod", &[a, b]) => a.rem_euclid(b),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn formulas_are_read_as_exporters_write_them() {
        let value_of = |name: &str| ["h", "past_length"].contains(&name).then_some(7.0);
        let cases = [
            ("past_length + 1", Some(8.0)),
            ("2*(h//2) - h % 4", Some(3.0)),
            ("floor(h/2 - 1/2) + ceiling(h/4)", Some(5.0)),
            ("Min(512, -h**2 + 50)", Some(1.0)),
            ("batch size", None),
            ("w + 1", None),
            ("(h", None),
            ("", None),
        ];
        for (text, expected) in cases {
            assert_eq!(super::evaluate(text, &value_of), expected, "{text}");
        }
    }
}

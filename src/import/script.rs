//! Translates a simple expression of Groovy or JavaScript into one of the pipeline file.

const DEEPEST: usize = 40;
const SIGNS: [&str; 26] = [
    "===", "!==", "==~", "==", "!=", "<=", ">=", "&&", "||", "?.", "?:", "<", ">", "!", "?", ":",
    "(", ")", "[", "]", ",", ".", "+", "-", "*", "%",
];

/// How tightly an expression holds together.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Choice,
    Or,
    And,
    Not,
    Comparison,
    Arithmetic,
    Atom,
}

#[derive(Clone, PartialEq)]
enum ScriptToken<'a> {
    Word(&'a str),
    Number(&'a str),
    Text(String),
    Sign(&'static str),
}

struct Term {
    text: String,
    level: Precedence,
    is_text: bool,
}

struct Parser<'a> {
    /// The next one is the last.
    tokens: Vec<ScriptToken<'a>>,
    is_envelope: bool,
    depth: usize,
}

/// `None` for what is not that simple. In an envelope, `value.after.x` becomes `row.x`, which a
/// delete has too.
pub(super) fn translate(script: &str, is_envelope: bool) -> Option<String> {
    let script = script.trim().trim_end_matches(';');
    let mut tokens = tokens(script.strip_prefix("return ").unwrap_or(script))?;
    tokens.reverse();
    let mut parser = Parser { tokens, is_envelope, depth: 0 };
    parser.choice().filter(|_| parser.tokens.is_empty()).map(|term| term.text)
}

fn tokens(mut rest: &str) -> Option<Vec<ScriptToken<'_>>> {
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let run = |is_part: fn(char) -> bool| {
            rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()))
        };
        let (token, after) = match first {
            '0'..='9' => {
                let (digits, after) = run(|c| c.is_ascii_digit() || c == '.');
                // A leading zero makes it octal.
                let is_decimal = !digits.starts_with('0')
                    || !digits[1..].starts_with(|c: char| c.is_ascii_digit());
                is_decimal.then(|| {
                    (ScriptToken::Number(digits), after.strip_prefix(['L', 'l']).unwrap_or(after))
                })?
            }
            'a'..='z' | 'A'..='Z' | '_' => {
                let (word, after) = run(|c| c.is_ascii_alphanumeric() || c == '_');
                (ScriptToken::Word(word), after)
            }
            '\'' | '"' => {
                let (text, after) = rest[1..].split_once(first)?;
                let is_plain =
                    !text.contains(['\\', '\n']) && (first == '\'' || !text.contains('$'));
                is_plain.then(|| (ScriptToken::Text(text.into()), after))?
            }
            _ => SIGNS
                .into_iter()
                .find_map(|sign| Some((ScriptToken::Sign(sign), rest.strip_prefix(sign)?)))?,
        };
        tokens.push(token);
        rest = after.trim_start();
    }
    Some(tokens)
}

impl Term {
    fn new(text: String, level: Precedence) -> Self {
        Self { text, level, is_text: false }
    }

    fn at_least(&self, level: Precedence) -> String {
        if self.level < level { format!("({})", self.text) } else { self.text.clone() }
    }

    fn atom(&self) -> String {
        self.at_least(Precedence::Atom)
    }
}

impl Parser<'_> {
    fn takes(&mut self, sign: &'static str) -> bool {
        self.tokens
            .pop_if(|next| *next == ScriptToken::Sign(sign) || *next == ScriptToken::Word(sign))
            .is_some()
    }

    fn expect(&mut self, sign: &'static str) -> Option<()> {
        self.takes(sign).then_some(())
    }

    fn choice(&mut self) -> Option<Term> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < DEEPEST)?;
        let first = self.joined("||", "or", Precedence::Or, |it| {
            it.joined("&&", "and", Precedence::And, Self::comparison)
        })?;
        let term = if self.takes("?:") {
            Term::new(
                format!(
                    "{} or {}",
                    first.at_least(Precedence::Or),
                    self.choice()?.at_least(Precedence::Or)
                ),
                Precedence::Or,
            )
        } else if self.takes("?") {
            let (then, _, otherwise) = (self.choice()?, self.expect(":")?, self.choice()?);
            let [then, condition] = [then, first].map(|it| it.at_least(Precedence::Or));
            Term::new(format!("{then} if {condition} else {}", otherwise.text), Precedence::Choice)
        } else {
            first
        };
        self.depth -= 1;
        Some(term)
    }

    fn joined(
        &mut self,
        sign: &'static str,
        word: &str,
        level: Precedence,
        operand: fn(&mut Self) -> Option<Term>,
    ) -> Option<Term> {
        let mut term = operand(self)?;
        while self.takes(sign) {
            term = Term::new(
                format!("{} {word} {}", term.at_least(level), operand(self)?.at_least(level)),
                level,
            );
        }
        Some(term)
    }

    fn comparison(&mut self) -> Option<Term> {
        let left = self.sum()?;
        let signs = ["===", "!==", "==", "!=", "<=", ">=", "<", ">", "in"];
        let Some(sign) = signs.into_iter().find(|sign| self.takes(sign)) else { return Some(left) };
        let right = self.sum()?;
        // With text on its right, Groovy's `in` asks for equality.
        (sign != "in" || right.text.starts_with('['))
            .then(|| compared(&left, &sign[..sign.len().min(2)], &right))
    }

    fn sum(&mut self) -> Option<Term> {
        let mut term = self.product()?;
        while let Some(sign) = ["+", "-"].into_iter().find(|sign| self.takes(sign)) {
            let next = self.product()?;
            let is_text = sign == "+" && (term.is_text || next.is_text);
            let left =
                if term.is_text { term.at_least(Precedence::Arithmetic) } else { term.atom() };
            let text = format!("{left} {} {}", if is_text { "~" } else { sign }, next.atom());
            term = Term { text, level: Precedence::Arithmetic, is_text };
        }
        Some(term)
    }

    fn product(&mut self) -> Option<Term> {
        let mut term = self.signed()?;
        while let Some(sign) = ["*", "%"].into_iter().find(|sign| self.takes(sign)) {
            term = Term::new(
                format!("{} {sign} {}", term.atom(), self.signed()?.atom()),
                Precedence::Arithmetic,
            );
        }
        Some(term)
    }

    fn signed(&mut self) -> Option<Term> {
        Some(match ["!", "-"].into_iter().find(|sign| self.takes(sign)) {
            Some("!") => Term::new(format!("not {}", self.members()?.atom()), Precedence::Not),
            Some(_) => Term::new(format!("-{}", self.members()?.atom()), Precedence::Arithmetic),
            None => self.members()?,
        })
    }

    fn members(&mut self) -> Option<Term> {
        let mut term = self.primary()?;
        loop {
            if self.takes("[") {
                let (ScriptToken::Text(name), _) = (self.tokens.pop()?, self.expect("]")?) else {
                    return None;
                };
                term = self.field(&term, &name)?;
            } else if self.takes(".") || self.takes("?.") {
                let ScriptToken::Word(name) = self.tokens.pop()? else { return None };
                term = if self.takes("(") {
                    self.method(term, name)?
                } else {
                    self.field(&term, name)?
                };
            } else {
                return Some(term);
            }
        }
    }

    fn field(&self, owner: &Term, name: &str) -> Option<Term> {
        let owner = match owner.text.as_str() {
            "value.after" if self.is_envelope => "row",
            // There a header is an object with its schema and its value.
            text if text.starts_with("header") && text != "header" => {
                return (name == "value").then(|| Term::new(text.into(), Precedence::Atom));
            }
            text if owner.level == Precedence::Atom
                && text.starts_with(|c: char| c.is_ascii_alphabetic()) =>
            {
                text
            }
            _ => return None,
        };
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && name.starts_with(|c: char| !c.is_ascii_digit());
        let text =
            if is_word { format!("{owner}.{name}") } else { format!("{owner}[{}]", quoted(name)) };
        Some(Term::new(text, Precedence::Atom))
    }

    fn method(&mut self, owner: Term, name: &str) -> Option<Term> {
        let filtered = |filter| Term {
            text: format!("({} | {filter})", owner.atom()),
            level: Precedence::Atom,
            is_text: true,
        };
        if self.takes(")") {
            return Some(match name {
                "toLowerCase" => filtered("lower"),
                "toUpperCase" => filtered("upper"),
                "trim" => filtered("trim"),
                "toString" => filtered("string"),
                "isEmpty" => Term::new(format!("{} == ''", owner.atom()), Precedence::Comparison),
                "value" => self.field(&owner, name)?,
                _ => return None,
            });
        }
        if let [.., ScriptToken::Sign(")"), ScriptToken::Text(field)] = &self.tokens[..]
            && [
                "get",
                "getString",
                "getStruct",
                "getBoolean",
                "getInt8",
                "getInt16",
                "getInt32",
                "getInt64",
            ]
            .contains(&name)
        {
            let term = self.field(&owner, field);
            self.tokens.truncate(self.tokens.len() - 2);
            return term;
        }
        let (argument, _) = (self.choice()?, self.expect(")")?);
        let text = match name {
            "equals" => return Some(compared(&owner, "==", &argument)),
            "equalsIgnoreCase" => {
                format!("{} == ({} | lower)", filtered("lower").text, argument.atom())
            }
            "startsWith" => format!("{} is startingwith({})", owner.atom(), argument.text),
            "endsWith" => format!("{} is endingwith({})", owner.atom(), argument.text),
            "contains" | "includes" => format!("{} in {}", argument.atom(), owner.atom()),
            _ => return None,
        };
        Some(Term::new(text, Precedence::Comparison))
    }

    fn primary(&mut self) -> Option<Term> {
        let text = match self.tokens.pop()? {
            ScriptToken::Text(text) => {
                return Some(Term { text: quoted(&text), level: Precedence::Atom, is_text: true });
            }
            ScriptToken::Number(text)
            | ScriptToken::Word(text @ ("true" | "false" | "value" | "key" | "topic" | "header")) => {
                text.into()
            }
            ScriptToken::Word("null") => "none".into(),
            ScriptToken::Sign("(") => return self.choice().filter(|_| self.takes(")")),
            ScriptToken::Sign("[") => {
                let mut members = vec![self.choice()?.text];
                while self.takes(",") {
                    members.push(self.choice()?.text);
                }
                self.expect("]").map(|()| format!("[{}]", members.join(", ")))?
            }
            _ => return None,
        };
        Some(Term::new(text, Precedence::Atom))
    }
}

fn compared(left: &Term, sign: &str, right: &Term) -> Term {
    let text = match (sign, right.text.as_str()) {
        ("==", "none") => format!("{} is none", left.atom()),
        ("!=", "none") => format!("{} is not none", left.atom()),
        _ => format!(
            "{} {sign} {}",
            left.at_least(Precedence::Arithmetic),
            right.at_least(Precedence::Arithmetic)
        ),
    };
    Term::new(text, Precedence::Comparison)
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"\'"))
}

#[cfg(test)]
mod tests {
    use super::translate;
    use crate::config::RowExpression;

    #[test]
    fn simple_scripts_are_translated_and_others_are_not() {
        let cases = [
            (
                "value.op == 'u' && value.before.id == 2L",
                "value.op == 'u' and value.before.id == 2",
            ),
            ("value.after?.status != null", "row.status is not none"),
            (
                "!(value.after.a || value.after.b) && key.id % 2 == 1",
                "not (row.a or row.b) and key.id % 2 == 1",
            ),
            ("!value.after.a == false", "(not row.a) == false"),
            ("value.op === \"u\" ? 'updates' : null", "'updates' if value.op == 'u' else none"),
            (
                "'x.' + value.getStruct('after').getString('a b').toLowerCase()",
                "'x.' ~ (row['a b'] | lower)",
            ),
            ("['a', 'b'].contains(value.source.table)", "value.source.table in ['a', 'b']"),
            (
                "topic.startsWith('a') || header.kind.value.equals('b')",
                "topic is startingwith('a') or header.kind == 'b'",
            ),
        ];
        for (script, want) in cases {
            assert_eq!(translate(script, true).as_deref(), Some(want));
            assert!(RowExpression::parse(want).is_ok(), "{want}");
        }
        let deep = format!("{}1{}", "(".repeat(5000), ")".repeat(5000));
        for script in [
            "value.a ==~ /x/",
            "new Date() > 1",
            "\"${topic}\"",
            "valueSchema.name() == 'a'",
            "value.a == 010",
            "",
            &deep,
        ] {
            assert_eq!(translate(script, true), None, "{script}");
        }
    }
}

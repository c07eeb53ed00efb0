//! Parses tokens into a tree, resolving names and folding constants.

use std::ops::Range;

use super::budget::Budget;
use super::function::NAMED;
use super::lexer::{self, Kind, Token};
use super::{
    BinaryOp, Clause, CompareOp, EvalError, Function, Node, ParseError, Scope, UnaryOp, Value,
    nearest,
};

/// Bounds the parser's recursion.
const DEEPEST_NESTING: usize = 40;
/// Bounds the recursion of everything that walks a tree; `a + b + c` is three levels high.
const HIGHEST_TREE: usize = 128;

/// From the lowest precedence to the highest.
const PRECEDENCE: &[&[BinaryOp]] = &[
    &[BinaryOp::BitOr],
    &[BinaryOp::BitXor],
    &[BinaryOp::BitAnd],
    &[BinaryOp::Shl, BinaryOp::Shr],
    &[BinaryOp::Add, BinaryOp::Sub],
    &[BinaryOp::Mul, BinaryOp::Div, BinaryOp::FloorDiv, BinaryOp::Mod],
];

const COMPARISONS: &[(&str, CompareOp)] = &[
    ("==", CompareOp::Eq),
    ("!=", CompareOp::Ne),
    ("<", CompareOp::Lt),
    ("<=", CompareOp::Le),
    (">", CompareOp::Gt),
    (">=", CompareOp::Ge),
    ("in", CompareOp::In),
];

/// Python modules whose functions are built in here.
const MODULES: &[&str] = &["math", "np", "numpy"];

type Parsed = Result<Node, ParseError>;

pub fn parse(source: &str, scope: &Scope) -> Parsed {
    let tokens = lexer::tokens(source)?;
    let end = source.trim_end().len();
    let mut parser = Parser {
        source,
        tokens: &tokens,
        end: Token { kind: Kind::End, span: end..end },
        at: 0,
        scope,
        locals: Vec::new(),
        nesting: 0,
        budget: Budget::default(),
        failure: None,
    };
    parser.skip_lambda()?;
    let node = parser.expression()?;
    if parser.peek().kind != Kind::End {
        let error = parser.unexpected("an operator");
        return Err(match parser.sees(",") {
            true => error.help("put a list in square brackets, and write a number with no commas"),
            false => error,
        });
    }
    if !node.slots().is_empty() {
        return Ok(node);
    }
    node.eval_within(&[], &mut parser.budget).map(Node::Const).map_err(|error| {
        let span = parser.failure.filter(|(_, first)| *first == error).map(|(span, _)| span);
        ParseError::new(span.unwrap_or(0..end), error.to_string())
    })
}

impl Value {
    /// Reads a number, a boolean, a quoted string or a list; anything else is text.
    pub fn parse_literal(text: &str) -> Self {
        let text = text.trim();
        let structured = || match parse(text, &Scope::default()) {
            Ok(Node::Const(value)) => Some(value),
            _ => None,
        };
        let value = match text {
            "true" | "True" | "TRUE" => Some(Self::Bool(true)),
            "false" | "False" | "FALSE" => Some(Self::Bool(false)),
            _ if text.starts_with(['[', '\'', '"']) => structured(),
            _ => Self::parse_number(text),
        };
        value.unwrap_or_else(|| text.into())
    }
}

struct Parser<'a> {
    source: &'a str,
    tokens: &'a [Token<'a>],
    end: Token<'a>,
    at: usize,
    scope: &'a Scope,
    locals: Vec<&'a str>,
    nesting: usize,
    budget: Budget,
    /// The first constant part that could not be folded. It is an error only if it is reached.
    failure: Option<(Range<usize>, EvalError)>,
}

impl<'a> Parser<'a> {
    fn token(&self, at: usize) -> &Token<'a> {
        self.tokens.get(at).unwrap_or(&self.end)
    }

    fn peek(&self) -> &Token<'a> {
        self.token(self.at)
    }

    fn sees(&self, symbol: &str) -> bool {
        self.peek().kind == Kind::Symbol(symbol)
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let seen = self.sees(symbol);
        self.at += usize::from(seen);
        seen
    }

    fn expect(&mut self, symbol: &str) -> Result<(), ParseError> {
        if self.eat(symbol) { Ok(()) } else { Err(self.unexpected(&format!("`{symbol}`"))) }
    }

    fn expect_name(&mut self) -> Result<&'a str, ParseError> {
        let Kind::Name(name) = self.peek().kind else { return Err(self.unexpected("a name")) };
        self.at += 1;
        Ok(name)
    }

    fn unexpected(&self, wanted: &str) -> ParseError {
        let Token { kind, span } = self.peek().clone();
        let found = match kind {
            Kind::End => "the expression ends".to_owned(),
            _ => format!("found `{}`", &self.source[span.clone()]),
        };
        ParseError::new(span, format!("expected {wanted}, but {found}"))
    }

    /// The source of the tokens from `start` to the last one taken.
    fn since(&self, start: usize) -> Range<usize> {
        self.token(start).span.start..self.token(self.at.saturating_sub(1).max(start)).span.end
    }

    fn finish(&mut self, start: usize, node: Node) -> Parsed {
        if node.children().iter().all(|child| matches!(child, Node::Const(_))) {
            match node.eval_within(&[], &mut self.budget) {
                Ok(value) => return Ok(Node::Const(value)),
                Err(EvalError::Limit(limit)) => {
                    return Err(ParseError::new(self.since(start), limit));
                }
                Err(error) if self.failure.is_none() => {
                    self.failure = Some((self.since(start), error));
                }
                Err(_) => {}
            }
        }
        if height(&node) > HIGHEST_TREE {
            let message = format!("an expression may chain {HIGHEST_TREE} operations at most");
            return Err(ParseError::new(self.since(start), message).help("use sum([...])"));
        }
        Ok(node)
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        if self.nesting >= DEEPEST_NESTING {
            let message = format!("an expression may nest {DEEPEST_NESTING} deep at most");
            return Err(ParseError::new(self.peek().span.clone(), message));
        }
        self.nesting += 1;
        let node = parse(self);
        self.nesting -= 1;
        node
    }

    /// Kernel Tuner's users write `lambda p: p["x"] > 1` and `lambda x, y: x > y`.
    fn skip_lambda(&mut self) -> Result<(), ParseError> {
        if self.eat("lambda") {
            while !self.eat(":") {
                self.expect_name()?;
                self.eat(",");
            }
        }
        Ok(())
    }

    fn expression(&mut self) -> Parsed {
        self.nested(|parser| {
            let start = parser.at;
            let then = parser.disjunction()?;
            if !parser.eat("if") {
                return Ok(then);
            }
            let condition = Box::new(parser.disjunction()?);
            parser.expect("else")?;
            let otherwise = Box::new(parser.expression()?);
            parser.finish(start, Node::If { condition, then: Box::new(then), otherwise })
        })
    }

    fn disjunction(&mut self) -> Parsed {
        self.joined("or", Node::Or, |parser| parser.joined("and", Node::And, Self::negation))
    }

    fn joined(
        &mut self,
        word: &str,
        join: fn(Vec<Node>) -> Node,
        operand: fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let start = self.at;
        let first = operand(self)?;
        if !self.sees(word) {
            return Ok(first);
        }
        let mut operands = vec![first];
        while self.eat(word) {
            operands.push(operand(self)?);
        }
        self.finish(start, join(operands))
    }

    fn negation(&mut self) -> Parsed {
        let start = self.at;
        if self.eat("not") {
            let operand = self.nested(Self::negation)?;
            return self.finish(start, Node::Unary(UnaryOp::Not, Box::new(operand)));
        }
        let first = self.binary(0)?;
        let mut rest = Vec::new();
        loop {
            let op = match COMPARISONS.iter().find(|(symbol, _)| self.eat(symbol)) {
                Some(&(_, op)) => op,
                None if self.eat("not") => self.expect("in").map(|()| CompareOp::NotIn)?,
                None if rest.is_empty() => return Ok(first),
                None => return self.finish(start, Node::Compare(Box::new(first), rest)),
            };
            rest.push((op, self.binary(0)?));
        }
    }

    fn binary(&mut self, loosest: usize) -> Parsed {
        let start = self.at;
        let mut left = self.unary()?;
        loop {
            let levels = PRECEDENCE.iter().enumerate().skip(loosest);
            let mut ops = levels.flat_map(|(level, ops)| ops.iter().map(move |&op| (level, op)));
            let Some((level, op)) = ops.find(|(_, op)| self.eat(op.symbol())) else {
                return Ok(left);
            };
            let right = self.binary(level + 1)?;
            left = self.finish(start, Node::Binary(op, Box::new(left), Box::new(right)))?;
        }
    }

    fn unary(&mut self) -> Parsed {
        let start = self.at;
        let signs = [("-", UnaryOp::Neg), ("+", UnaryOp::Pos), ("~", UnaryOp::Invert)];
        if let Some((_, op)) = signs.into_iter().find(|(symbol, _)| self.eat(symbol)) {
            let operand = self.nested(Self::unary)?;
            return self.finish(start, Node::Unary(op, Box::new(operand)));
        }
        let mut base = self.atom()?;
        while self.eat("[") {
            let subscript = self.subscript(base)?;
            base = self.finish(start, subscript)?;
        }
        if !self.eat("**") {
            return Ok(base);
        }
        let exponent = self.nested(Self::unary)?;
        self.finish(start, Node::Binary(BinaryOp::Pow, Box::new(base), Box::new(exponent)))
    }

    fn subscript(&mut self, list: Node) -> Parsed {
        let bound = |value| Node::Const(Value::Int(value));
        let first = if self.sees(":") { bound(0) } else { self.expression()? };
        let node = if self.eat(":") {
            let stop = if self.sees("]") { bound(i64::MAX) } else { self.expression()? };
            Node::Call(Function::Slice, vec![list, first, stop])
        } else {
            Node::Call(Function::Index, vec![list, first])
        };
        self.expect("]").map(|()| node)
    }

    fn atom(&mut self) -> Parsed {
        let start = self.at;
        if let Kind::Literal(value) = self.peek().kind.clone() {
            self.at += 1;
            return Ok(Node::Const(value));
        }
        let close = match self.peek().kind {
            Kind::Name(_) => return self.named(),
            Kind::Symbol("(") => ")",
            Kind::Symbol("[") => "]",
            _ => return Err(self.unexpected("a value")),
        };
        self.at += 1;
        if let Some(comprehension) = self.comprehension(close)? {
            return Ok(comprehension);
        }
        let mut items = self.items(close)?;
        let is_tuple = self.token(self.at - 2).kind == Kind::Symbol(",");
        if close == ")" && items.len() == 1 && !is_tuple {
            return Ok(items.swap_remove(0));
        }
        self.finish(start, Node::List(items))
    }

    fn items(&mut self, close: &str) -> Result<Vec<Node>, ParseError> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(self.expression()?);
            if !self.eat(",") && !self.sees(close) {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// Where the first `for` directly inside the bracket that was just opened is.
    fn find_for(&self) -> Option<usize> {
        let mut depth = 0_usize;
        for (at, token) in self.tokens.iter().enumerate().skip(self.at) {
            match token.kind {
                Kind::Symbol("(" | "[") => depth += 1,
                Kind::Symbol(")" | "]") => depth = depth.checked_sub(1)?,
                Kind::Symbol("for") if depth == 0 => return Some(at),
                _ => {}
            }
        }
        None
    }

    /// Reads the clauses first, since they bind the names that the element uses.
    fn comprehension(&mut self, close: &str) -> Result<Option<Node>, ParseError> {
        const MOST_CLAUSES: usize = 8;
        let Some(first_for) = self.find_for() else { return Ok(None) };
        let (start, outer_locals) = (self.at, self.locals.len());
        self.at = first_for;
        let mut clauses = Vec::new();
        while !self.eat(close) {
            if clauses.len() == MOST_CLAUSES {
                let message = format!("a comprehension may have {MOST_CLAUSES} clauses at most");
                return Err(ParseError::new(self.peek().span.clone(), message));
            } else if self.eat("for") {
                let name = self.expect_name()?;
                self.expect("in")?;
                clauses.push(Clause::For(self.nested(Self::disjunction)?));
                self.locals.push(name);
            } else if self.eat("if") {
                clauses.push(Clause::If(self.nested(Self::disjunction)?));
            } else {
                return Err(self.unexpected(&format!("`{close}`")));
            }
        }
        let end = std::mem::replace(&mut self.at, start);
        let element = Box::new(self.expression()?);
        self.expect("for")?;
        self.at = end;
        self.locals.truncate(outer_locals);
        self.finish(start, Node::Comprehension { element, clauses }).map(Some)
    }

    fn named(&mut self) -> Parsed {
        let start = self.at;
        let mut name = self.expect_name()?;
        if MODULES.contains(&name) && self.eat(".") {
            name = self.expect_name()?;
        }
        if self.sees("(") {
            return self.call(start, name);
        }
        if let Some(local) = self.locals.iter().rposition(|local| *local == name) {
            return Ok(Node::Local(local));
        }
        // `p["GFLOP/s"]` reaches any name, as in Kernel Tuner.
        if let Kind::Literal(Value::Str(quoted)) = self.token(self.at + 1).kind.clone()
            && self.eat("[")
        {
            self.at += 1;
            self.expect("]")?;
            return self.resolve(start, &quoted);
        }
        self.resolve(start, name)
    }

    fn resolve(&self, start: usize, name: &str) -> Parsed {
        let error = |message| ParseError::new(self.since(start), message);
        match self.scope.get(name) {
            Some(Ok(node)) => Ok(node.clone()),
            Some(Err(reason)) => Err(error(format!("`{name}` cannot be used here")).help(reason)),
            None if name == "pi" => Ok(Node::Const(Value::Float(std::f64::consts::PI))),
            None => {
                let known = self.locals.iter().copied().chain(self.scope.names());
                let help = match nearest(name, known) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!("define it under `constants`, or write '{name}' for a string"),
                };
                Err(error(format!("unknown name `{name}`")).help(help))
            }
        }
    }

    fn call(&mut self, start: usize, name: &str) -> Parsed {
        let Some((_, function, counts)) = NAMED.iter().find(|(known, ..)| *known == name) else {
            let names: Vec<_> = NAMED.iter().map(|(known, ..)| *known).collect();
            let help = match nearest(name, names.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("the functions are {}", names.join(", ")),
            };
            let message = format!("unknown function `{name}`");
            return Err(ParseError::new(self.since(start), message).help(help));
        };
        self.expect("(")?;
        let arguments = match self.comprehension(")")? {
            Some(list) => vec![list],
            None => self.items(")")?,
        };
        if !counts.contains(&arguments.len()) {
            let message = format!("`{name}` cannot take {} arguments", arguments.len());
            return Err(ParseError::new(self.since(start), message));
        }
        self.finish(start, Node::Call(*function, arguments))
    }
}

fn height(node: &Node) -> usize {
    1 + node.children().into_iter().map(height).max().unwrap_or(0)
}

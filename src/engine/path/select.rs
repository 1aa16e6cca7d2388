//! Walks a path over a document, and pays for every step.

use std::borrow::Cow;

use jsonpath_rust::parser::model::{
    Comparable, Filter, FilterAtom, FnArg, JpQuery, Literal, Segment, Selector, SingularQuery,
    SingularQuerySegment, Test, TestFunction,
};

use super::children::Children;
use super::compare;
use super::patterns::Patterns;
use super::refusal::Refusal;
use super::work::{PARSED_BYTE, STEP, Work};
use crate::json;

/// One side of a comparison, or an argument of a function: JSON text, or nothing.
type Operand<'a> = Option<Cow<'a, str>>;

pub fn values<'a>(path: &JpQuery, json: &'a str) -> Result<Vec<&'a str>, Refusal> {
    let mut walk = Walk {
        root: json,
        work: Work::for_document(json),
        patterns: Patterns::default(),
        from_root: Vec::new(),
    };
    let values = walk.query(&path.segments, json)?;
    for value in &values {
        walk.work.spend(value.len() * PARSED_BYTE)?;
    }
    Ok(values)
}

struct Walk<'a, 'p> {
    root: &'a str,
    work: Work,
    patterns: Patterns,
    /// The results of queries such as `$.limit`. Each item of a list would read the document again.
    from_root: Vec<(&'p [SingularQuerySegment], Option<&'a str>)>,
}

impl<'a, 'p> Walk<'a, 'p> {
    fn query(&mut self, segments: &'p [Segment], start: &'a str) -> Result<Vec<&'a str>, Refusal> {
        let mut values = vec![start];
        for segment in segments {
            self.work.spend(STEP)?;
            let mut selected = Vec::new();
            for value in values {
                self.apply(segment, value, &mut selected)?;
            }
            values = selected;
        }
        Ok(values)
    }

    fn apply(
        &mut self,
        segment: &'p Segment,
        start: &'a str,
        selected: &mut Vec<&'a str>,
    ) -> Result<(), Refusal> {
        let mut waiting = vec![start];
        while let Some(value) = waiting.pop() {
            let children = Children::of(value, &mut self.work)?;
            for selector in selectors(segment) {
                let chosen = self.choose(selector, &children)?;
                self.work.spend((chosen.len() + 1) * STEP)?;
                selected.extend(chosen);
            }
            if matches!(segment, Segment::Descendant(_)) {
                let containers = children
                    .values
                    .iter()
                    .filter(|child| json::is_container(child));
                waiting.extend(containers.rev());
            }
        }
        Ok(())
    }

    fn choose(
        &mut self,
        selector: &'p Selector,
        children: &Children<'a>,
    ) -> Result<Vec<&'a str>, Refusal> {
        Ok(match selector {
            Selector::Name(name) => Vec::from_iter(children.named(name, &mut self.work)?),
            Selector::Index(index) => Vec::from_iter(children.at(*index)),
            Selector::Slice(start, end, step) => children.slice(*start, *end, step.unwrap_or(1)),
            Selector::Wildcard => children.values.clone(),
            Selector::Filter(filter) => {
                let mut passing = Vec::new();
                for child in &children.values {
                    if self.passes(filter, child)? {
                        passing.push(*child);
                    }
                }
                passing
            }
        })
    }

    fn passes(&mut self, filter: &'p Filter, current: &'a str) -> Result<bool, Refusal> {
        self.work.spend(STEP)?;
        match filter {
            Filter::Or(filters) => self.any_gives(true, filters, current),
            Filter::And(filters) => Ok(!self.any_gives(false, filters, current)?),
            Filter::Atom(FilterAtom::Filter { expr, not }) => {
                Ok(self.passes(expr, current)? != *not)
            }
            Filter::Atom(FilterAtom::Test { expr, not }) => Ok(self.test(expr, current)? != *not),
            Filter::Atom(FilterAtom::Comparison(comparison)) => {
                let (left, right) = comparison.vals();
                let left = self.side(left, current)?;
                let right = self.side(right, current)?;
                Ok(compare::holds(
                    comparison,
                    left.as_deref(),
                    right.as_deref(),
                ))
            }
        }
    }

    fn any_gives(
        &mut self,
        outcome: bool,
        filters: &'p [Filter],
        current: &'a str,
    ) -> Result<bool, Refusal> {
        for filter in filters {
            if self.passes(filter, current)? == outcome {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn test(&mut self, test: &'p Test, current: &'a str) -> Result<bool, Refusal> {
        let Test::Function(function) = test else {
            return Ok(!self.subquery(test, current)?.is_empty());
        };
        let (TestFunction::Match(text, pattern) | TestFunction::Search(text, pattern)) =
            &**function
        else {
            return Err(Refusal::Function);
        };
        let text = self
            .argument(text, current)?
            .as_deref()
            .and_then(json::string);
        let pattern = self
            .argument(pattern, current)?
            .as_deref()
            .and_then(json::string);
        let Some((text, mut pattern)) = text.zip(pattern) else {
            return Ok(false);
        };
        if matches!(**function, TestFunction::Match(..)) {
            pattern = format!("^(?:{pattern})$");
        }
        self.patterns.is_found(pattern, &text, &mut self.work)
    }

    fn subquery(&mut self, test: &'p Test, current: &'a str) -> Result<Vec<&'a str>, Refusal> {
        match test {
            Test::RelQuery(segments) => self.query(segments, current),
            Test::AbsQuery(query) => self.query(&query.segments, self.root),
            Test::Function(_) => Err(Refusal::Function),
        }
    }

    fn side(&mut self, side: &'p Comparable, current: &'a str) -> Result<Operand<'a>, Refusal> {
        let operand = match side {
            Comparable::Literal(literal) => Some(literal_as_json(literal).into()),
            Comparable::Function(function) => self.call(function, current)?,
            Comparable::SingularQuery(SingularQuery::Current(segments)) => {
                self.follow(segments, current)?.map(Cow::from)
            }
            Comparable::SingularQuery(SingularQuery::Root(segments)) => {
                self.follow_from_root(segments)?.map(Cow::from)
            }
        };
        self.paid_for(operand)
    }

    fn argument(&mut self, argument: &'p FnArg, current: &'a str) -> Result<Operand<'a>, Refusal> {
        let operand = match argument {
            FnArg::Literal(literal) => Some(literal_as_json(literal).into()),
            FnArg::Filter(_) => return Err(Refusal::Function),
            FnArg::Test(test) => match &**test {
                Test::Function(function) => self.call(function, current)?,
                query => match self.subquery(query, current)?[..] {
                    [only] => Some(only.into()),
                    _ => None,
                },
            },
        };
        self.paid_for(operand)
    }

    /// Pays for the use of an operand. A list or an object may have to be parsed in full.
    fn paid_for(&mut self, operand: Operand<'a>) -> Result<Operand<'a>, Refusal> {
        let json = operand.as_deref().unwrap_or_default();
        let per_byte = if json::is_container(json) {
            PARSED_BYTE
        } else {
            1
        };
        self.work.spend(json.len() * per_byte + STEP)?;
        Ok(operand)
    }

    /// Calls one of the functions that give a value.
    fn call(
        &mut self,
        function: &'p TestFunction,
        current: &'a str,
    ) -> Result<Operand<'a>, Refusal> {
        let number = match function {
            TestFunction::Value(argument) => return self.argument(argument, current),
            TestFunction::Count(FnArg::Test(query)) => Some(self.subquery(query, current)?.len()),
            TestFunction::Length(argument) => self
                .argument(argument, current)?
                .as_deref()
                .and_then(length),
            _ => return Err(Refusal::Function),
        };
        Ok(number.map(|number| number.to_string().into()))
    }

    fn follow(
        &mut self,
        segments: &[SingularQuerySegment],
        start: &'a str,
    ) -> Result<Option<&'a str>, Refusal> {
        let mut value = start;
        for segment in segments {
            let children = Children::of(value, &mut self.work)?;
            let child = match segment {
                SingularQuerySegment::Name(name) => children.named(name, &mut self.work)?,
                SingularQuerySegment::Index(index) => children.at(*index),
            };
            match child {
                Some(child) => value = child,
                None => return Ok(None),
            }
        }
        Ok(Some(value))
    }

    fn follow_from_root(
        &mut self,
        segments: &'p [SingularQuerySegment],
    ) -> Result<Option<&'a str>, Refusal> {
        let known = self
            .from_root
            .iter()
            .find(|(known, _)| std::ptr::eq(*known, segments));
        if let Some((_, value)) = known {
            return Ok(*value);
        }
        let value = self.follow(segments, self.root)?;
        self.from_root.push((segments, value));
        Ok(value)
    }
}

fn selectors(segment: &Segment) -> &[Selector] {
    match segment {
        Segment::Selector(selector) => std::slice::from_ref(selector),
        Segment::Selectors(all) => all,
        Segment::Descendant(inner) => selectors(inner),
    }
}

fn literal_as_json(literal: &Literal) -> String {
    match literal {
        Literal::String(text) => json::quote(text),
        Literal::Float(number) => format!("{number:e}"),
        other => other.to_string(),
    }
}

fn length(json: &str) -> Option<usize> {
    match json.chars().next()? {
        '"' => Some(json::string(json)?.chars().count()),
        '[' => Some(json::items(json)?.len()),
        '{' => Some(json::fields(json).len()),
        _ => None,
    }
}

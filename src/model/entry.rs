//! One key of a TOML file with its value, read as a given kind or refused by its line.

use std::{fmt::Display, time::Duration};

use serde_json::Value;
use strum::VariantArray;
use toml::de::{DeTable, DeValue};

use crate::model::{
    Labels, Refusal, check_labels, did_you_mean,
    json::{self, storable_text},
    limits, parse_duration,
};

/// A line of the file, counted from 1.
#[derive(Clone, Copy, Debug)]
pub struct Line(usize);

impl Line {
    pub fn refuse(self, problem: impl Display) -> Refusal {
        let message = format!("line {}: {problem}", self.0);
        Refusal::invalid("INVALID_CATALOG", storable_text(message, limits::MESSAGE_BYTES / 2))
    }
}

/// Where each line ends.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    pub fn parse<'a>(&self, text: &'a str) -> Result<DeValue<'a>, Refusal> {
        let document = DeTable::parse(text).map_err(|error| {
            let line = self.at(error.span().map_or(0, |span| span.start));
            line.refuse(format!("This is not valid TOML: {}. Correct it.", error.message()))
        })?;
        Ok(DeValue::Table(document.into_inner()))
    }

    pub fn at(&self, offset: usize) -> Line {
        Line(self.0.partition_point(|end| *end < offset) + 1)
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: &'a str,
    pub line: Line,
    value: &'a DeValue<'a>,
    lines: &'a Lines,
    named_by_user: bool,
}

/// A table that has only known keys.
pub struct Table<'a> {
    owner: Entry<'a>,
    entries: Vec<Entry<'a>>,
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Entry<'a>> {
        self.entries.iter().find(|entry| entry.key == key).copied()
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(Entry<'a>) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        self.get(key).map(read).transpose()
    }

    pub fn require(&self, key: &str, advice: &str) -> Result<Entry<'a>, Refusal> {
        self.get(key).ok_or_else(|| self.owner.refuse(format!("{:?} has no {key}. {advice}", self.owner.key)))
    }
}

impl<'a> Entry<'a> {
    pub fn document(value: &'a DeValue<'a>, lines: &'a Lines) -> Self {
        Self { key: "the catalog", line: Line(1), value, lines, named_by_user: false }
    }

    pub fn refuse(self, problem: impl Display) -> Refusal {
        self.line.refuse(problem)
    }

    pub fn value(self) -> &'a DeValue<'a> {
        self.value
    }

    fn expected(self, wanted: &str) -> Refusal {
        self.refuse(format!("{:?} cannot be a TOML {}. Write {wanted}.", self.key, self.value.type_str()))
    }

    fn children(self, table: &'a DeTable<'a>) -> impl Iterator<Item = Self> {
        table.iter().map(move |(key, value)| Self {
            key: key.get_ref(),
            line: self.lines.at(key.span().start),
            value: value.get_ref(),
            named_by_user: true,
            ..self
        })
    }

    /// The entries of a table whose keys are the user's own names.
    pub fn entries(self) -> Result<impl Iterator<Item = Self>, Refusal> {
        Ok(self.children(self.value.as_table().ok_or_else(|| self.expected("a table of keys and values"))?))
    }

    pub fn table(self, keys: &[&str]) -> Result<Table<'a>, Refusal> {
        let entries: Vec<_> = self.entries()?.map(|entry| Self { named_by_user: false, ..entry }).collect();
        let Some(unknown) = entries.iter().find(|entry| !keys.contains(&entry.key)) else {
            return Ok(Table { owner: self, entries });
        };
        let mut hint = did_you_mean(unknown.key, keys.iter().copied());
        if hint.is_empty() && unknown.value.is_table() && self.named_by_user {
            hint = format!(" A name with a dot needs quotes: {:?}.", format!("{}.{}", self.key, unknown.key));
        }
        let (key, owner, keys) = (unknown.key, self.key, keys.join(", "));
        Err(unknown.refuse(format!("{key:?} is not a key of {owner:?}.{hint} Use one of {keys}.")))
    }

    pub fn items(self, wanted: &str) -> Result<impl Iterator<Item = Self>, Refusal> {
        let items = self.value.as_array().ok_or_else(|| self.expected(wanted))?;
        Ok(items.iter().map(move |item| Self {
            line: self.lines.at(item.span().start),
            value: item.get_ref(),
            ..self
        }))
    }

    pub fn text(self) -> Result<&'a str, Refusal> {
        let text = self.value.as_str().ok_or_else(|| self.expected("text in quotes"))?;
        self.storable(text)
    }

    fn storable(self, text: &str) -> Result<&str, Refusal> {
        if text.contains('\0') {
            return Err(self.refuse(format!("{:?} contains a NUL character. Remove it.", self.key)));
        }
        Ok(text)
    }

    /// The value as a checked name.
    pub fn name<T>(self, parse: fn(&str) -> Result<T, Refusal>) -> Result<T, Refusal> {
        parse(self.text()?).map_err(|refusal| self.refuse(refusal))
    }

    /// The key as a checked name.
    pub fn own_name<T>(self, parse: fn(&str) -> Result<T, Refusal>) -> Result<T, Refusal> {
        parse(self.key).map_err(|refusal| self.refuse(refusal))
    }

    pub fn flag(self) -> Result<bool, Refusal> {
        self.value.as_bool().ok_or_else(|| self.expected("true or false, without quotes"))
    }

    pub fn word<T: VariantArray + Copy + Into<&'static str>>(self) -> Result<T, Refusal> {
        let words = T::VARIANTS.iter().map(|variant| (*variant).into());
        let all = words.clone().map(|word| format!("{word:?}")).collect::<Vec<_>>().join(", ");
        let text = self.value.as_str().ok_or_else(|| self.expected(&format!("one of {all}")))?;
        T::VARIANTS.iter().copied().find(|variant| (*variant).into() == text).ok_or_else(|| {
            let meant = did_you_mean(text, words);
            self.refuse(format!("{} cannot be {text:?}.{meant} Use one of {all}.", self.key))
        })
    }

    pub fn count(self, most: u32) -> Result<u32, Refusal> {
        let number =
            self.value.as_integer().ok_or_else(|| self.expected("a whole number, without quotes"))?;
        u32::from_str_radix(number.as_str(), number.radix())
            .ok()
            .filter(|count| (1..=most).contains(count))
            .ok_or_else(|| self.refuse(format!("{} cannot be {number}. Use 1 to {most}.", self.key)))
    }

    pub fn duration(self) -> Result<Duration, Refusal> {
        let text = self.value.as_str().ok_or_else(|| self.expected("a duration in quotes, like \"30s\""))?;
        let duration = parse_duration(text).map_err(|problem| self.refuse(problem))?;
        // Policies are stored in milliseconds.
        if duration.is_zero() || !duration.subsec_nanos().is_multiple_of(1_000_000) {
            let key = self.key;
            return Err(
                self.refuse(format!("{key} cannot be {text:?}. Use whole milliseconds, at least 1ms."))
            );
        }
        Ok(duration)
    }

    pub fn labels(self) -> Result<Labels, Refusal> {
        let pairs = self.entries()?.map(|label| Ok((label.key.to_owned(), label.text()?.to_owned())));
        let labels = pairs.collect::<Result<_, Refusal>>()?;
        check_labels(&labels).map_err(|refusal| self.refuse(refusal))?;
        Ok(labels)
    }

    /// A table, or a string that holds a JSON object, nested at most `levels` deep.
    pub fn json_object(self, levels: usize) -> Result<json::Object, Refusal> {
        let value = match self.value {
            DeValue::String(text) => serde_json::from_str(text).map_err(|error| {
                self.refuse(format!("{} is not JSON: {error} of the string. Correct it.", self.key))
            })?,
            _ => self.json()?,
        };
        match self.stable(value, levels)? {
            Value::Object(object) => Ok(object),
            _ => {
                Err(self.refuse(format!("{} is not an object. Write a table of keys and values.", self.key)))
            }
        }
    }

    /// Any value that JSON can hold, nested at most `levels` deep.
    pub fn json_value(self, levels: usize) -> Result<Value, Refusal> {
        self.stable(self.json()?, levels)
    }

    /// The text of a time, with or without quotes.
    pub fn time(self) -> Result<String, Refusal> {
        self.value.as_datetime().map_or_else(|| self.text().map(str::to_owned), |time| Ok(time.to_string()))
    }

    pub fn json(self) -> Result<Value, Refusal> {
        let not_json = || self.expected("a string, a boolean or a finite number that fits 64 bits");
        match self.value {
            DeValue::String(text) => Ok(text.as_ref().into()),
            DeValue::Boolean(flag) => Ok((*flag).into()),
            DeValue::Integer(number) => {
                i64::from_str_radix(number.as_str(), number.radix()).map(Value::from).map_err(|_| not_json())
            }
            DeValue::Float(number) => {
                let number = number.as_str().parse().ok().and_then(serde_json::Number::from_f64);
                number.map(Value::Number).ok_or_else(not_json)
            }
            DeValue::Datetime(_) => Err(not_json()),
            DeValue::Array(_) => self.items("a list")?.map(Self::json).collect(),
            DeValue::Table(table) => {
                self.children(table).map(|entry| Ok((entry.key, entry.json()?))).collect()
            }
        }
    }

    /// A value that comes back from the database equal, so that applying it again changes nothing.
    fn stable(self, value: Value, levels: usize) -> Result<Value, Refusal> {
        match value {
            Value::Array(_) | Value::Object(_) if levels == 0 => {
                Err(self.refuse(format!("{} is nested too deeply. Flatten it.", self.key)))
            }
            Value::Array(items) => items.into_iter().map(|item| self.stable(item, levels - 1)).collect(),
            Value::Object(object) => object
                .into_iter()
                .map(|(key, item)| Ok((self.storable(&key)?.to_owned(), self.stable(item, levels - 1)?)))
                .collect(),
            Value::String(text) => Ok(self.storable(&text)?.into()),
            // Postgres writes 1e18 out in full, and it is then read as an integer.
            Value::Number(number) => Ok(number
                .as_f64()
                .filter(|double| number.is_f64() && double.fract() == 0.0)
                .and_then(|whole| serde_json::Number::from_i128(whole as i128))
                .unwrap_or(number)
                .into()),
            Value::Null | Value::Bool(_) => Ok(value),
        }
    }
}

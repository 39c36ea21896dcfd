//! The fields of a URL's query or of a form.

use std::str::FromStr;

use url::form_urlencoded;

use crate::{
    engine::Listing,
    model::{CommandFilter, Labels, Refusal, State, Timestamp, check_labels, check_name, parse_duration},
    wire::service::request,
};

/// An empty field counts as absent, as a form sends its blank ones too.
#[derive(Clone, Debug, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
    }

    /// Empty if it is absent.
    pub fn text(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn name<T: FromStr<Err = Refusal>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        request::optional(self.text(name))
    }

    /// The same fields as a query, with one replaced, or left out if `value` is empty.
    pub fn with(&self, name: &str, value: &str) -> String {
        let kept = self.0.iter().filter(|(key, _)| key != name).map(|(key, value)| (&**key, &**value));
        let pairs = kept.chain([(name, value)]).filter(|(_, value)| !value.is_empty());
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    }

    pub fn pairs(&self) -> &[(String, String)] {
        &self.0
    }

    pub fn labels(&self) -> Result<Labels, Refusal> {
        let pair = |text: &String| match text.split_once('=') {
            Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
            None => Err(malformed(format!("The label {text:?} has no value. Write it like site=berlin."))),
        };
        let labels = self.all("label").iter().map(pair).collect::<Result<_, _>>()?;
        check_labels(&labels).map(|()| labels)
    }

    /// The commands that these fields ask for.
    pub fn listing(&self, now: Timestamp, limit: usize) -> Result<Listing, Refusal> {
        let states = self.all("state");
        let reasons = self.all("reason");
        reasons.iter().try_for_each(|reason| check_name("A reason", reason))?;
        let filter = CommandFilter {
            device_ids: request::names("device", &self.all("device"))?,
            types: request::names("type", &self.all("type"))?,
            worker_ids: request::names("worker", &self.all("worker"))?,
            states: states.iter().map(|text| word::<State>("state", text)).collect::<Result<_, _>>()?,
            reasons: reasons.into_iter().collect(),
            correlation_id: self.name("correlation")?,
            intent_key: self.name("intent")?,
            labels: self.labels()?,
            ..CommandFilter::default()
        };
        let within = Some(self.text("within")).filter(|text| !text.is_empty()).map(parse_duration);
        let created_after = within.transpose().map_err(malformed)?.map(|within| now - within);
        let before = request::page_token(self.text("after"))?;
        Ok(Listing { filter, created_after, before, limit, ..Listing::default() })
    }
}

pub fn word<T: FromStr + strum::VariantArray + ToString>(field: &str, text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|_| {
        let known: Vec<_> = T::VARIANTS.iter().map(ToString::to_string).collect();
        malformed(format!("{text:?} is not a {field}. Choose one of {}.", known.join(", ")))
    })
}

pub fn malformed(message: impl Into<String>) -> Refusal {
    Refusal::invalid("MALFORMED_FIELD", message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_that_cannot_be_read_is_refused_and_never_widened() {
        for (query, cause) in [
            ("state=sucess", "Choose one of created"),
            ("label=berlin", "site=berlin"),
            ("within=soon", "not a duration"),
            ("device=%00", "printable ASCII"),
            ("reason=%00", "printable ASCII"),
            ("after=7", "page token"),
        ] {
            let refusal = Fields::parse(query.as_bytes()).listing(Timestamp(0), 1).unwrap_err();
            assert!(refusal.message.contains(cause), "{query}: {refusal}");
        }
    }
}

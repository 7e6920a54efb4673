//! The query string of the page and of `/api/v1/usage`, and the links and the form that change it.

use gaugelet_util::text::printable;
use maud::{Markup, html};

use crate::usage::{Listing, clock};

#[derive(Clone, Default)]
pub struct Query {
    pub listing: Listing,
    /// Set by "Show more".
    pub is_long: bool,
    /// The workload whose own view is shown.
    pub workload: Option<String>,
    /// In Unix seconds. `None` is now.
    pub at: Option<f64>,
    /// Of a workload's charts, in seconds. With `None` they fit its life.
    pub span: Option<f64>,
    /// What is wrong with a time or a span.
    pub error: Option<String>,
}

impl Query {
    pub fn parse(text: &str) -> Query {
        let mut query = Query::default();
        query.listing.sort_by("cpu");
        let mut typed = None;
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            match &*name {
                "sort" => query.listing.sort_by(&value),
                "reverse" => query.listing.is_reversed = true,
                "filter" => query.listing.filter = value.into(),
                "all" => query.listing.has_all_kinds = true,
                "long" => query.is_long = true,
                _ if value.trim().is_empty() => {}
                "workload" => query.workload = Some(value.into()),
                "at" => query.at = query.accept(clock::parse(&value)),
                // The form carries `at` along, so its field for a time has another name.
                "go" => typed = query.accept(clock::parse(&value)),
                "span" => query.span = query.accept(clock::parse_span(&value)),
                _ => {}
            }
        }
        query.at = typed.or(query.at).filter(|at| *at < clock::now() - 0.5);
        query
    }

    fn accept(&mut self, parsed: Result<f64, String>) -> Option<f64> {
        parsed.map_err(|error| self.error = Some(error)).ok()
    }

    /// The address of this page after a `change`.
    pub(super) fn href_with(&self, change: impl FnOnce(&mut Query)) -> String {
        let mut query = self.clone();
        change(&mut query);
        let mut text = form_urlencoded::Serializer::new(String::new());
        text.extend_pairs(query.hidden_fields()).extend_pairs(query.filter_fields());
        format!("?{}", text.finish())
    }

    /// The time bar's field belongs to this form too. A workload's view has no filter to show.
    pub(super) fn form(&self) -> Markup {
        let mut hidden = self.hidden_fields();
        if self.workload.is_some() {
            hidden.extend(self.filter_fields());
        }
        html! {
            form #controls {
                @if self.workload.is_none() {
                    input type="search" name="filter" value=(printable(&self.listing.filter))
                        aria-label="Filter" placeholder="Filter by name, kind, image, cgroup or status";
                    label {
                        input type="checkbox" name="all" value="1" checked[self.listing.has_all_kinds];
                        " every cgroup"
                    }
                }
                @for (name, value) in hidden {
                    input type="hidden" name=(name) value=(printable(&value));
                }
            }
        }
    }

    fn filter_fields(&self) -> Vec<(&'static str, String)> {
        let Listing { filter, has_all_kinds, .. } = &self.listing;
        let filter = (!filter.is_empty()).then(|| ("filter", filter.clone()));
        filter.into_iter().chain(has_all_kinds.then(|| ("all", "1".to_owned()))).collect()
    }

    /// The fields that links set, and that the form only carries along.
    fn hidden_fields(&self) -> Vec<(&'static str, String)> {
        let sort = self.listing.sort_key();
        let fields = [
            ("workload", self.workload.clone()),
            ("at", self.at.map(clock::exact)),
            ("span", self.span.map(|seconds| format!("{seconds:.0}s"))),
            ("sort", (sort != "cpu").then(|| sort.to_owned())),
            ("reverse", self.listing.is_reversed.then(|| "1".to_owned())),
            ("long", self.is_long.then(|| "1".to_owned())),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

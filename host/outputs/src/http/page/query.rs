//! The page's query string, and the links and the form that change it.

use gaugelet_model::snapshot::WorkloadId;
use gaugelet_util::text::printable;
use maud::{Markup, html};

use crate::usage::Listing;

#[derive(Clone, Default)]
pub struct Query {
    pub listing: Listing,
    /// Set by "Show more".
    pub is_long: bool,
    /// The workload whose detail is open.
    pub detailed: Option<WorkloadId>,
}

impl Query {
    pub fn parse(text: &str) -> Query {
        let mut query = Query::default();
        query.listing.sort_by("cpu");
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            match &*name {
                "sort" => query.listing.sort_by(&value),
                "reverse" => query.listing.is_reversed = true,
                "filter" => query.listing.filter = value.into(),
                "all" => query.listing.has_all_kinds = true,
                "long" => query.is_long = true,
                "workload" => query.detailed = value.parse().ok(),
                _ => {}
            }
        }
        query
    }

    /// The address of this page after a `change`.
    pub fn href_with(&self, change: impl FnOnce(&mut Query)) -> String {
        let mut query = self.clone();
        change(&mut query);
        let mut text = form_urlencoded::Serializer::new(String::new());
        text.extend_pairs(query.hidden_fields());
        if !query.listing.filter.is_empty() {
            text.append_pair("filter", &query.listing.filter);
        }
        if query.listing.has_all_kinds {
            text.append_pair("all", "1");
        }
        if let Some(id) = query.detailed {
            text.append_pair("workload", &id.to_string());
        }
        format!("?{}", text.finish())
    }

    pub fn form(&self) -> Markup {
        html! {
            form {
                input type="search" name="filter" value=(printable(&self.listing.filter))
                    aria-label="Filter" placeholder="Filter by name, kind, image, cgroup or status";
                label {
                    input type="checkbox" name="all" value="1" checked[self.listing.has_all_kinds];
                    " every cgroup"
                }
                @for (name, value) in self.hidden_fields() {
                    input type="hidden" name=(name) value=(value);
                }
            }
        }
    }

    /// The fields that links set, and that the form only carries along.
    fn hidden_fields(&self) -> Vec<(&'static str, &'static str)> {
        let mut fields = vec![("sort", self.listing.sort_key())];
        if self.listing.is_reversed {
            fields.push(("reverse", "1"));
        }
        if self.is_long {
            fields.push(("long", "1"));
        }
        fields
    }
}

//! The one list of back ends. Their names, their order and their `_LIBRARY` settings all come from it.

use super::provider::Provider;
use super::{cray, links, pmix, singleton, vendor, wire};
use crate::settings::BackendName;

/// In the order in which they are tried.
const PROVIDERS: [&dyn Provider; 7] = [
    &wire::Wire,
    &pmix::Pmix,
    &cray::Cray,
    &vendor::Api::Pmi2,
    &vendor::Api::Pmi1,
    &links::Links,
    &singleton::Singleton,
];

pub fn provider(name: &str) -> Option<&'static dyn Provider> {
    PROVIDERS.into_iter().find(|provider| provider.name() == name)
}

pub fn names() -> Vec<BackendName> {
    let mut names = Vec::new();
    for provider in PROVIDERS {
        names.push(BackendName { name: provider.name(), has_library: provider.search().is_some() });
    }
    names
}

//! Reads the fields of a recording, which other tools write in several forms.

use serde_json::Value as Json;

pub type Object = serde_json::Map<String, Json>;

/// The finite numbers of a list.
pub fn numbers(list: Option<&Json>) -> Vec<f64> {
    let items = list.and_then(Json::as_array).into_iter().flatten();
    items.filter_map(Json::as_f64).collect()
}

/// A name, or the first of a list of names.
pub fn first_name(json: Option<&Json>) -> Option<String> {
    json.and_then(|json| json.as_str().or_else(|| json.get(0)?.as_str())).map(Into::into)
}

/// A name, or a list of names.
pub fn names(json: Option<&Json>) -> Vec<String> {
    let all =
        json.map_or(&[][..], |json| json.as_array().map_or(std::slice::from_ref(json), |all| all));
    all.iter().filter_map(Json::as_str).map(Into::into).collect()
}

//! Adjusts the schemas that the CRDs take from Kubernetes' own types.

use schemars::Schema;
use serde_json::{Value, json};

use crate::quantity;

/// For a field whose type is Kubernetes' own. With the descriptions inside it, the CRD would be too large for
/// `kubectl apply`.
pub(super) fn without_descriptions(schema: &mut Schema) {
    fn trim(schema: &mut Value) {
        let Value::Object(keywords) = schema else { return };
        keywords.retain(|key, value| key != "description" || !value.is_string());
        // In these types, only quantities have this form.
        if keywords.contains_key("x-kubernetes-int-or-string") {
            keywords.insert("pattern".to_owned(), json!(quantity::PATTERN));
        }
        keywords.values_mut().for_each(trim);
    }
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("anyOf" | "allOf", Value::Array(choices)) => choices.iter_mut().for_each(trim),
            (_, value) => trim(value),
        }
    }
}

//! Builds the API's description from the types that its views and actions take and return.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::failure::Failure;

pub struct OpenApi {
    inputs: SchemaGenerator,
    outputs: SchemaGenerator,
    paths: Value,
}

impl Default for OpenApi {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self {
            inputs: settings.clone().with(|it| it.inline_subschemas = true).into_generator(),
            outputs: settings.for_serialize().into_generator(),
            paths: json!({}),
        }
    }
}

impl OpenApi {
    /// `method` is `get`, which takes `Input` in the query, or `post`, which takes it in the body.
    pub fn add<Input: JsonSchema, Output: JsonSchema>(&mut self, method: &str, path: &str, summary: &str) {
        let (input, output) = (Input::json_schema(&mut self.inputs), self.outputs.subschema_for::<Output>());
        self.add_schemas(method, path, summary, input.into(), output.into());
    }

    fn add_schemas(&mut self, method: &str, path: &str, summary: &str, mut input: Value, output: Value) {
        let is_in_path = |name: &str| path.contains(&format!("{{{name}}}"));
        let mut required = input["required"].as_array().cloned().unwrap_or_default();
        let (mut parameters, mut in_body) = (Vec::new(), Map::new());
        for (name, schema) in input["properties"].as_object().cloned().unwrap_or_default() {
            if is_in_path(&name) || method == "get" {
                let place = if is_in_path(&name) { "path" } else { "query" };
                let is_required = required.contains(&json!(name));
                parameters.push(json!({"name": name, "in": place, "required": is_required, "schema": schema}));
            } else {
                in_body.insert(name, schema);
            }
        }
        let as_json = |schema: Value| json!({"application/json": {"schema": schema}});
        let failure = self.outputs.subschema_for::<Failure>().into();
        let words = path.split(['/', '-']).skip(2).map(|word| word.replace('{', "by_").replace('}', ""));
        let operation = &mut self.paths[path][method];
        *operation = json!({
            "operationId": format!("{method}_{}", Vec::from_iter(words).join("_")),
            "summary": summary,
            "parameters": parameters,
            "responses": {
                "200": {"description": "Success", "content": as_json(output)},
                "default": {"description": "Failure", "content": as_json(failure)},
            },
        });
        if method == "post" {
            required.retain(|name| !name.as_str().is_some_and(is_in_path));
            (input["properties"], input["required"]) = (in_body.into(), required.into());
            operation["requestBody"] = json!({"content": as_json(input)});
        }
    }

    pub fn into_document(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "Gantry",
                "version": env!("CARGO_PKG_VERSION"),
                "description": "The console's views and actions. Times in answers are milliseconds since 1970.",
            },
            "security": [{"key": []}, {}],
            "paths": self.paths,
            "components": {
                "schemas": self.outputs.take_definitions(true),
                "securitySchemes": {
                    "key": {"type": "http", "scheme": "basic", "description": "A user's access key and secret key"},
                },
            },
        })
    }
}

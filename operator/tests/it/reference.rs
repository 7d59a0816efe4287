//! Makes docs/reference.md from the CRDs' schemas and the chart's values.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use taffrail_operator::crd::manifests;

const INTRODUCTION: &str = "\
# Field reference

`make generate` writes this page from the CRDs and the chart: edit those. [Kubernetes](kubernetes.md),
[topics](topics.md), [users](users.md) and [installing](installing.md) explain the tasks.
";
/// Users do not write it.
const INTERNAL: &str = "KafkaMetadata";

fn path(from_root: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(from_root)
}

#[test]
fn the_reference_is_current() {
    let mut page = INTRODUCTION.to_owned();
    for (_, yaml) in manifests().unwrap() {
        let definition: Value = serde_yaml::from_str(&yaml).unwrap();
        if definition["spec"]["names"]["kind"] != INTERNAL {
            write_resource(&mut page, &definition["spec"]);
        }
    }
    write_values(&mut page, &fs::read_to_string(path("charts/taffrail/values.yaml")).unwrap());
    if std::env::var_os("REGENERATE").is_some() {
        fs::write(path("docs/reference.md"), &page).unwrap();
    }
    let committed = fs::read_to_string(path("docs/reference.md")).unwrap();
    assert!(committed == page, "docs/reference.md is out of date: run `make generate`");
}

fn write_resource(page: &mut String, definition: &Value) {
    let (names, version) = (&definition["names"], &definition["versions"][0]);
    let schema = &version["schema"]["openAPIV3Schema"];
    let [kind, group, name, short] =
        [&names["kind"], &definition["group"], &version["name"], &names["shortNames"][0]].map(text);
    writeln!(page, "\n## {kind}\n\n{} `{group}/{name}`, short name `{short}`.", text(&schema["description"])).unwrap();

    writeln!(page, "\n| Field | Type | Default | Description |\n|---|---|---|---|").unwrap();
    for (name, field, required) in fields("spec", &schema["properties"]["spec"]) {
        let default = if required { "required".to_owned() } else { default_of(field) };
        writeln!(page, "| `{name}` | {} | {default} | {} |", type_of(field), describe(&name, field)).unwrap();
    }
    writeln!(page, "\n| Status field | Type | Description |\n|---|---|---|").unwrap();
    for (name, field, _) in fields("status", &schema["properties"]["status"]) {
        writeln!(page, "| `{name}` | {} | {} |", type_of(field), describe(&name, field)).unwrap();
    }

    writeln!(page, "\nThe API server also refuses these, in these words:\n\n| At | Message |\n|---|---|").unwrap();
    let spec = &schema["properties"]["spec"];
    let inner = fields("spec", spec)
        .into_iter()
        .flat_map(|(name, field, _)| [(format!("{name}[]"), &field["items"]), (name, field)]);
    for (name, field) in [(String::new(), schema), ("spec".to_owned(), spec)].into_iter().chain(inner) {
        for rule in field["x-kubernetes-validations"].as_array().into_iter().flatten() {
            let at = format!("{name}{}", text(&rule["fieldPath"]));
            let at = if at.is_empty() { "the object".to_owned() } else { format!("`{}`", at.trim_start_matches('.')) };
            writeln!(page, "| {at} | {} |", text(&rule["message"])).unwrap();
        }
    }
}

/// Each field below `parent`, and whether it is required. Kubernetes' own types come without their inner descriptions,
/// and are not opened.
fn fields<'a>(name: &str, parent: &'a Value) -> Vec<(String, &'a Value, bool)> {
    let (prefix, parent) = parent.get("items").map_or((name.to_owned(), parent), |items| (format!("{name}[]"), items));
    let children = parent["properties"].as_object().into_iter().flatten();
    if children.clone().all(|(_, child)| child.get("description").is_none()) {
        return Vec::new();
    }
    let mut found = Vec::new();
    for (key, child) in children {
        let name = if key.contains('.') { format!("{prefix}[{key}]") } else { format!("{prefix}.{key}") };
        let required = parent["required"].as_array().is_some_and(|keys| keys.contains(&key.as_str().into()));
        found.push((name.clone(), child, required));
        found.extend(fields(&name, child));
    }
    found
}

fn describe(name: &str, field: &Value) -> String {
    let description = text(&field["description"]);
    assert!(!description.is_empty(), "{name} has no doc comment");
    description
}

fn type_of(field: &Value) -> String {
    if let Some(choices) = field["enum"].as_array() {
        let names: Vec<_> = choices.iter().filter_map(Value::as_str).map(|name| format!("`{name}`")).collect();
        return names.join(", ");
    }
    let range = match (field["minimum"].as_f64(), field["maximum"].as_f64()) {
        (Some(min), Some(max)) => format!(", {min} to {max}"),
        (Some(min), None) => format!(", from {min}"),
        _ => String::new(),
    };
    let limit = ["maxItems", "maxProperties", "maxLength"].iter().find_map(|keyword| field[keyword].as_u64());
    let limit = limit.map(|limit| format!(" of at most {limit}")).unwrap_or_default();
    let is_map = field.get("additionalProperties").is_some() || field["x-kubernetes-preserve-unknown-fields"] == true;
    match field["type"].as_str() {
        None => "number or string".to_owned(),
        Some("array") => format!("list{limit}"),
        Some("object") if is_map => format!("map{limit}"),
        Some("string") if !limit.is_empty() => format!("string{limit} characters"),
        Some(other) => format!("{other}{range}"),
    }
}

/// An object's default is in its fields' rows.
fn default_of(field: &Value) -> String {
    match &field["default"] {
        Value::Null | Value::Object(_) => String::new(),
        value => code(value),
    }
}

fn code(value: &Value) -> String {
    match value.as_str() {
        Some(text) if !text.is_empty() => format!("`{text}`"),
        _ => format!("`{value}`"),
    }
}

/// As it can stand in a table's cell.
fn text(value: &Value) -> String {
    let words: Vec<_> = value.as_str().unwrap_or_default().split_whitespace().collect();
    words.join(" ").replace('|', "\\|").replace('<', "\\<")
}

/// A key with a comment above it is one row. One without must be a group, whose keys have comments.
fn write_values(page: &mut String, yaml: &str) {
    let values: Value = serde_yaml::from_str(yaml).unwrap();
    writeln!(page, "\n## The chart's values\n\n| Value | Default | Description |\n|---|---|---|").unwrap();
    let (mut comment, mut group) = (Vec::new(), None);
    for line in yaml.lines() {
        if let Some(words) = line.trim().strip_prefix("# ") {
            comment.push(words);
            continue;
        }
        let description = std::mem::take(&mut comment).join(" ");
        let Some((key, _)) = line.trim().split_once(':') else { continue };
        let (name, value) = match (line.starts_with(' '), group) {
            (false, _) if description.is_empty() && line.ends_with(':') => {
                group = Some(key);
                continue;
            }
            (false, _) => {
                group = None;
                (key.to_owned(), &values[key])
            }
            (true, Some(group)) => (format!("{group}.{key}"), &values[group][key]),
            (true, None) => continue,
        };
        assert!(!description.is_empty(), "{name} has no comment in values.yaml");
        writeln!(page, "| `{name}` | {} | {description} |", code(value)).unwrap();
    }
}

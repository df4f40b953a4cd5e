//! Templates with named fields in braces, which the profile uses for digests and SQL.

/// A literal segment or a field of a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemplatePart<'a> {
    Text(&'a str),
    /// `{name}`, or `{name:option}`.
    Field {
        name: &'a str,
        option: Option<&'a str>,
    },
}

/// Splits `template` at the fields whose names `is_field` accepts. All other braces are literal
/// text, so a template may contain JSON.
pub fn split_template<'a>(
    template: &'a str,
    is_field: impl Fn(&str) -> bool,
) -> Vec<TemplatePart<'a>> {
    let mut parts = Vec::new();
    let mut consumed = 0;
    for (start, _) in template.match_indices('{') {
        let Some((content, _)) = template[start + 1..].split_once('}') else { break };
        let (name, option) =
            content.split_once(':').map_or((content, None), |(name, option)| (name, Some(option)));
        if start >= consumed && is_field(name) {
            parts.extend([
                TemplatePart::Text(&template[consumed..start]),
                TemplatePart::Field { name, option },
            ]);
            consumed = start + content.len() + 2;
        }
    }
    parts.push(TemplatePart::Text(&template[consumed..]));
    parts
}

/// Replaces each field with the result of `get_value` for its name and option.
pub fn render_template(
    template: &str,
    is_field: impl Fn(&str) -> bool,
    mut get_value: impl FnMut(&str, Option<&str>) -> String,
) -> String {
    let rendered = split_template(template, is_field).into_iter().map(|part| match part {
        TemplatePart::Text(text) => text.to_owned(),
        TemplatePart::Field { name, option } => get_value(name, option),
    });
    rendered.collect()
}

/// Lists the names of the fields in `template`, in order.
pub fn list_template_fields(template: &str, is_field: impl Fn(&str) -> bool) -> Vec<&str> {
    let name = |part| match part {
        TemplatePart::Field { name, .. } => Some(name),
        TemplatePart::Text(_) => None,
    };
    split_template(template, is_field).into_iter().filter_map(name).collect()
}

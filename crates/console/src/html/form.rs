//! Forms whose fields keep what was typed into them.

use maud::{Markup, Render, html};

use super::url::Url;
use super::widgets::button_link;
use crate::visit::Visit;

/// A field with its label.
pub struct Field<'a> {
    visit: &'a Visit,
    name: &'a str,
    label: &'a str,
    hint: &'a str,
    placeholder: Option<&'a str>,
    initial: Option<String>,
    is_required: bool,
}

pub fn field<'a>(visit: &'a Visit, name: &'a str, label: &'a str) -> Field<'a> {
    Field { visit, name, label, hint: "", placeholder: None, initial: None, is_required: false }
}

impl<'a> Field<'a> {
    pub fn hint(self, hint: &'a str) -> Self {
        Self { hint, ..self }
    }

    pub fn placeholder(self, text: &'a str) -> Self {
        Self { placeholder: Some(text), ..self }
    }

    /// What it holds until the form has been posted.
    pub fn initial(self, value: impl ToString) -> Self {
        Self { initial: (!self.visit.call.is_post).then(|| value.to_string()), ..self }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    fn value(&self) -> Option<&str> {
        self.visit.fields.get(self.name).or(self.initial.as_deref())
    }

    fn labelled(&self, control: Markup) -> Markup {
        html! { label.field { span { (self.label) } (control) @if !self.hint.is_empty() { small { (self.hint) } } } }
    }

    pub fn text(self) -> Markup {
        self.suggesting(&[])
    }

    pub fn suggesting(self, suggestions: &[String]) -> Markup {
        let list = (!suggestions.is_empty()).then(|| format!("{}-suggestions", self.name));
        self.labelled(html! {
            input name=(self.name) value=[self.value()] placeholder=[self.placeholder] required[self.is_required]
                list=[&list] autocomplete="off" autocapitalize="none" spellcheck="false";
            @if let Some(list) = list { datalist id=(list) { @for text in suggestions { option value=(text) {} } } }
        })
    }

    pub fn number(self, least: u32) -> Markup {
        self.labelled(html! {
            input type="number" name=(self.name) min=(least) value=[self.value()] placeholder=[self.placeholder]
                required[self.is_required];
        })
    }

    pub fn lines(self, rows: u32) -> Markup {
        // Browsers drop one line break after the tag.
        self.labelled(html! {
            textarea name=(self.name) rows=(rows) placeholder=[self.placeholder] required[self.is_required]
                spellcheck="false" { @if let Some(value) = self.value() { "\n" (value) } }
        })
    }

    /// Each option is its value and its text.
    pub fn choice<'b>(self, options: impl IntoIterator<Item = (&'b str, &'b str)>) -> Markup {
        self.labelled(html! {
            select name=(self.name) {
                @for (value, text) in options { option value=(value) selected[self.value() == Some(value)] { (text) } }
            }
        })
    }

    pub fn checkbox(self) -> Markup {
        html! {
            label.check {
                input type="checkbox" name=(self.name) value="true" checked[self.value() == Some("true")];
                span { (self.label) }
            }
        }
    }
}

pub enum Submit<'a> {
    Safe(&'a str),
    Destructive(&'a str),
}

/// A form that posts to its own page, with a way back.
pub fn post(visit: &Visit, submit: Submit, back: Url, content: Markup) -> Markup {
    html! {
        form.card.form method="post" action=(visit.call.uri.path()) {
            (content)
            div.buttons {
                @match submit {
                    Submit::Safe(text) => button.button.primary { (text) },
                    Submit::Destructive(text) => button.button.danger { (text) },
                }
                (button_link(back, "Back"))
            }
        }
    }
}

/// Carries these fields of the query on to the form's POST.
pub fn hidden(visit: &Visit, names: &[&str]) -> Markup {
    let kept = visit.fields.iter().filter(|(name, _)| names.contains(name));
    html! { @for (name, value) in kept { input type="hidden" name=(name) value=(value); } }
}

/// The form that deletes something, once its name has been typed.
pub fn deletion(visit: &Visit, name: &str, back: Url, consequences: impl Render) -> Markup {
    // Not a field that a link could fill in.
    let content = html! {
        (consequences)
        label.field {
            span { "Type " code { (name) } " to confirm" }
            input name="confirm" required autocomplete="off" autocapitalize="none" spellcheck="false";
        }
    };
    post(visit, Submit::Destructive("Delete"), back, content)
}

//! Tells a real key that was written wrongly from a key that belongs to some other program.

use std::collections::BTreeSet;

/// The one of `names` that `key` misspells, reorders, shortens by some words or lengthens by one.
pub(crate) fn intended<'a>(key: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let key: String = key.chars().take(100).collect();
    let (letters, words) = (letters_of(&key), words_of(&key));
    let near = names.filter_map(|name| {
        let (distance, its_words) = (strsim::damerau_levenshtein(&letters, &letters_of(name)), words_of(name));
        let is_misspelt = distance <= (letters.len() / 5).max(2);
        let is_shortened = !words.is_empty() && words.is_subset(&its_words);
        let is_lengthened = its_words.is_subset(&words) && words.len() == its_words.len() + 1;
        (is_misspelt || is_shortened || is_lengthened).then_some((!is_misspelt && words != its_words, distance, name))
    });
    near.min().map(|(.., name)| name)
}

fn letters_of(key: &str) -> String {
    key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Splits at punctuation, and where a capital follows a small letter. `enabled` counts as `enable`.
fn words_of(key: &str) -> BTreeSet<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for c in key.chars() {
        if c.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphanumeric() { c } else { ' ' });
        previous = c;
    }
    spaced.to_lowercase().replace("enabled", "enable").split_whitespace().map(str::to_owned).collect()
}

/// The name that `word` is a misspelling of, if any.
pub(crate) fn nearest<'a>(word: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(100).flat_map(char::to_lowercase).collect();
    let distances = names.map(|name| (strsim::damerau_levenshtein(&word, &name.to_lowercase()), name));
    distances.min().filter(|(distance, _)| *distance <= word.len() / 3 + 1).map(|(_, name)| name)
}

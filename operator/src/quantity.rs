//! Kubernetes' quantities, which the API server normalises: `1024Mi` comes back as `1Gi`, and `0.5` as `500m`.

/// What the API server accepts as a quantity.
pub const PATTERN: &str = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$";

/// In thousandths, which is as fine as Kubernetes keeps them.
pub fn parse(text: &str) -> Option<u128> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |letter: char| "KMGTPE".find(letter).map(|index| index as i32 + 1);
    let unit = match text[number.len()..].chars().collect::<Vec<_>>()[..] {
        [] => 1.0,
        ['n'] => 1e-9,
        ['u'] => 1e-6,
        ['m'] => 1e-3,
        ['k'] => 1e3,
        [letter] => 1000_f64.powi(power(letter)?),
        [letter, 'i'] => 1024_f64.powi(power(letter)?),
        _ => return None,
    };
    Some((number.parse::<f64>().ok()? * unit * 1000.0).round() as u128)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (one, other) in [("1024Mi", "1Gi"), ("0.5", "500m"), ("1.5Gi", "1536Mi"), ("1e3", "1k"), ("1.1G", "1100M")]
        {
            assert_eq!(parse(one).unwrap(), parse(other).unwrap(), "{one}");
        }
        assert!(parse("1G") < parse("1Gi"));
        assert_eq!(parse("lots"), None);
    }
}

//! Recognises secrets, so that none gets past intake.

use std::borrow::Cow;
use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32};
use regex::bytes::{Regex, RegexBuilder};

use super::search::find;

const SHAPES: &[&str] = &[
    // A JWT, signed or encrypted.
    r"\beyJ[\w-]{6,}\.[\w-]*\.[\w-]*",
    // Vault's tokens, and the older kind that OpenBao still issues.
    r"hv[sbr]\.[\w-]{20,}",
    r#"(^|[ \n="':])[sb]\.[[:alnum:]]{24,}"#,
    r"gh[pousr]_[[:alnum:]]{20,}",
    r"github_pat_\w{20,}",
    r"\b(xox[abcdeoprs][-.]|xapp-)[[:alnum:].-]{10,}",
    // Long, or with something in it that a word lacks: "bearer bonds" is no secret.
    r"([bB]earer|BEARER) +([\w.~+/=-]{16,}|[[:alpha:]]*[\d_.~+/=-][\w.~+/=-]{3,})",
    r"(?i:authorization)\W{1,4}([bB]earer|BEARER|Basic) +\S",
    r"PRIVATE KEY( BLOCK)?-----",
];

static SECRET: LazyLock<Regex> =
    LazyLock::new(|| RegexBuilder::new(&SHAPES.join("|")).unicode(false).build().expect("the shapes are valid"));

/// False only if [`redact`] would leave all of these bytes, and every JSON string in them, alone. It is far quicker.
pub(super) fn may_occur(bytes: &[u8]) -> bool {
    dispatch!(Level::new(), simd => {
        find::<33, 32>(bytes, #[inline(always)] |chunk| rare_pairs(simd, chunk), |at| is_telltale(bytes, at)).is_some()
    })
}

/// Marks at least every place that [`is_telltale`] takes, going by the byte there and the next.
#[inline(always)]
fn rare_pairs<S: Simd>(simd: S, chunk: &[u8; 33]) -> u64 {
    let (first, second) = (u8x32::from_slice(simd, &chunk[..32]), u8x32::from_slice(simd, &chunk[1..]));
    // With these bits set, one comparison takes `b`, `c`, `r` and `s` in either case, and another `J` and `K`.
    let ends_prefix = (first | 0x31).simd_eq(b's') & (second.simd_eq(b'.') | second.simd_eq(b' '));
    let is_capital = (second | 0x01).simd_eq(b'K');
    let is_github = (first.simd_eq(b'g') & second.simd_eq(b'h')) | (first.simd_eq(b'b') & second.simd_eq(b'_'));
    let is_slack = first.simd_eq(b'x') & (second.simd_eq(b'o') | second.simd_eq(b'a'));
    (ends_prefix | is_capital | is_github | is_slack | first.simd_eq(b'\\')).to_bitmask()
}

/// Each of the [`SHAPES`] has one of these parts, unless an escape hides it.
#[cold]
fn is_telltale(bytes: &[u8], at: usize) -> bool {
    let is_token = |rest: &[u8]| rest.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte));
    let (before, from) = bytes.split_at(at);
    let around = |start: &str, end: &str| from.starts_with(end.as_bytes()) && before.ends_with(start.as_bytes());
    match from {
        [b'\\', b'u' | b'/', ..] | [b'g', b'h', _, b'_', ..] => true,
        [b's' | b'b' | b'r', b'.', rest @ ..] => rest.get(..20).is_some_and(is_token),
        _ => {
            (around("e", "yJ") || around("", "b_pat_") || around("", "xox") || around("", "xapp"))
                || (around("eare", "r ") || around("EARE", "R ") || around("Basi", "c ") || around("TE", " KEY"))
        }
    }
}

/// The text, or `redacted:` and a fingerprint if any part of it is a secret. Equal texts stay equal.
pub fn redact(text: &str) -> Cow<'_, str> {
    if SECRET.is_match(text.as_bytes()) {
        format!("redacted:{}", &blake3::hash(text.as_bytes()).to_hex()[..16]).into()
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_secret_is_replaced_alone_or_within_text() {
        let tail = "Ab3dEf6hIj9lMn2pQr5tUv8x";
        let prefixes =
            ["hvs.", "hvb.", "hvr.", "s.", "b.", "ghp_", "ghs_", "github_pat_", "xoxb-", "xoxe.", "xapp-", "Bearer "];
        let others =
            ["eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.", "Authorization: Bearer abc", "-----BEGIN RSA PRIVATE KEY-----"];
        for secret in prefixes.iter().map(|prefix| format!("{prefix}{tail}")).chain(others.map(String::from)) {
            for text in [secret.clone(), format!("the call with {secret} failed"), format!("token={secret}")] {
                assert!(redact(&text).starts_with("redacted:"), "{text}");
                assert!(
                    may_occur(text.as_bytes()) && may_occur(serde_json::to_string(&text).unwrap().as_bytes()),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn the_quick_look_misses_no_secret_wherever_it_stands() {
        let (mut random, mut secrets) = (fastrand::Rng::with_seed(1), 0);
        #[rustfmt::skip]
        let pieces = [
            "eyJ", "hvs.", "hvb.", "hvr.", "s.", "b.", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "xoxa-",
            "xoxr.", "xapp-", "bearer ", "BEARER ", "Authorization: Basic ", "PRIVATE KEY-----", "PRIVATE KEY BLOCK-----",
        ];
        for _ in 0..20_000 {
            let (before, piece) = ("=".repeat(random.usize(..70)), pieces[random.usize(..pieces.len())]);
            let tail: String = (0..random.usize(..40)).map(|_| *random.choice(&['A', '1', 'z']).unwrap()).collect();
            let text = format!("{before}{piece}{tail}{}", ["", "..", " and more"][random.usize(..3)]);
            if matches!(redact(&text), Cow::Owned(_)) {
                secrets += 1;
                assert!(may_occur(text.as_bytes()), "{text}");
            }
        }
        assert!(secrets > 10_000, "{secrets}");
        assert!(!may_occur(br#"{"actor_id":"Kim@example.com","purpose":"sum the users. high","job_id":"jobs.42"}"#));
    }

    #[test]
    fn references_and_ordinary_words_are_kept() {
        for text in [
            "Ab3dEf6hIj9lMn2pQr5tUv8x",
            "database/creds/ro/Ab3dEf6hIj9lMn2pQr5tUv8x.Nq1aZ",
            "jobs.Ab3dEf6hIj9lMn2pQr5tUv8x",
            "sell bearer bonds",
            "keyJar.v1.json",
            "01936893-9751-7a91-a2a0-a51101a3970c",
        ] {
            assert_eq!(redact(text), text);
        }
    }
}

use crate::input::*;
use hybrid_core::text::to_base64;

fn files(count: usize, fields: &str) -> String {
    let entries: String = (0..count)
        .map(|n| format!("- {{path: /etc/f{n}, {fields}}}\n"))
        .collect();
    format!("write_files:\n{entries}")
}

#[test]
fn each_limit_is_named() {
    let zeros = |bytes| gzip(vec![b' '; bytes]);
    let nested = (0..20).fold(String::new(), |inner, n| {
        mime(&format!("b{n}x"), &[("text/plain", &inner)])
    });
    let aliases = (1..10).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
        format!(
            "{text}a{n}: &a{n} [{}]\n",
            format!("*a{},", n - 1).repeat(9)
        )
    });
    let small_bombs = files(
        100,
        &format!("encoding: gz+b64, content: {}", to_base64(zeros(200_000))),
    );
    for (input, limit) in [
        (vec![b'#'; (2 << 20) + 1], "2 MiB"),
        (zeros(17 << 20), "16 MiB"),
        (small_bombs.into(), "16 MiB"),
        (
            (0..6).fold(b"a: b".to_vec(), |inner, _| gzip(inner)),
            "4 layers",
        ),
        (aliases.into(), "50000 values"),
        ("[".repeat(100_000).into(), "32 levels"),
        (nested.into(), "8 levels"),
        (
            mime("b", &[("text/plain", ""); 5000]).into(),
            "4000 MIME parts",
        ),
        (files(1001, "content: x").into(), "1000 files"),
    ] {
        assert_refused(input, limit);
    }
}

#[test]
fn input_at_the_limits_is_taken() {
    assert_eq!(
        accepted(files(1000, "content: x, owner: root, permissions: 0644"))
            .files
            .len(),
        1000
    );
    assert!(accepted(vec![b'#'; 2 << 20]).files.is_empty());
}

//! Certificates in each form in which CAs hand them out.

use crate::folder::Folder;
use crate::support::unpacked;
use hybrid_e2e::pki::Authority;

/// Each key that names a file of certificates, with `FILE` for its name.
const PLACES: [&str; 3] = [
    "caBundleFiles: [FILE]",
    "registryMirror: {endpoint: 'https://mirror.example', caFile: FILE}",
    "settings: {pki: {own: {trusted: true, data: {fromFile: FILE}}}}",
];

#[test]
fn each_form_is_read_or_named_wherever_a_file_is() {
    for (case, name, is_taken) in [
        ("der-file", "root.cer", true),
        ("pkcs7-file", "certnew.p7b", true),
        ("pfx-not-named", "kube-01.pfx", false),
    ] {
        let content = std::fs::read(
            Folder::of_fixtures("cases/estates", &[case])
                .0
                .path()
                .join(name),
        )
        .unwrap();
        for place in PLACES {
            let folder = Folder::with_pool(&place.replace("FILE", name));
            folder.write(name, &content);
            if is_taken {
                folder.renders();
                assert!(
                    unpacked(&folder.read("out/nodes/web-07.toml"))
                        .contains("\n2xvzMUpOFpnSh3svMSZnxjvEXjv2lQk5"),
                    "{place}"
                );
            } else {
                folder.refuses("openssl pkcs12");
            }
        }
    }
}

#[test]
#[ignore = "needs OpenSSL"]
fn a_pair_renders_the_same_in_each_form_that_openssl_writes() {
    let folder = Folder::new();
    let intermediate = Authority::root("Root").intermediate("Issuing");
    let identity = intermediate.issue("db-01");
    folder.write("leaf", &identity.certificate);
    folder.write("chain", identity.certificate + &intermediate.certificate);
    folder.write("key", &identity.key);
    let rendered = |certificate: &str, key: &str| {
        let (code, said) = folder.shell(&format!("({certificate}) > fleet/pki/db-01.crt; ({key}) > fleet/pki/db-01.key; hybridctl render fleet.yaml --out out"));
        assert_eq!(code, 0, "{certificate}: {said}");
        folder.read("out/nodes/db-01.toml")
    };
    let (alone, with_chain) = (
        rendered("cat leaf", "cat key"),
        rendered("cat chain", "cat key"),
    );
    let (pkcs7, der_key) = (
        "openssl crl2pkcs7 -nocrl -certfile chain",
        "sed '1d;$d' key | base64 -d",
    );
    for (certificate, key, expected) in [
        ("openssl x509 -in leaf -outform der", der_key, &alone),
        (
            "openssl x509 -in leaf -addtrust clientAuth",
            "cat key",
            &alone,
        ),
        ("sed 's/ CERT/ X509 CERT/' chain", "cat key", &with_chain),
        (
            "printf 'friendlyName: K\\366ln\\n'; cat chain",
            "cat key",
            &with_chain,
        ),
        (pkcs7, "cat key", &with_chain),
        (&format!("{pkcs7} -outform der"), "cat key", &with_chain),
        (
            &format!("{pkcs7} | sed s/PKCS7/CERTIFICATE/"),
            "cat key",
            &with_chain,
        ),
        (
            "echo | openssl cms -sign -signer leaf -inkey key -stream -outform der",
            "cat key",
            &alone,
        ),
    ] {
        assert!(rendered(certificate, key) == *expected, "{certificate}");
    }
}

#[test]
#[ignore = "needs OpenSSL"]
fn a_ca_that_its_bundle_distrusts_is_left_out_and_named() {
    let folder = Folder::with_pool("caBundleFiles: [bundle.pem]");
    let names = ["Good", "Mail", "Revoked"];
    let roots = names.map(|name| Authority::root(name).certificate);
    names
        .iter()
        .zip(&roots)
        .for_each(|(name, pem)| folder.write(name, pem));
    let make = "openssl x509 -in Good -addtrust serverAuth -setalias a; openssl x509 -in Mail -addtrust emailProtection; openssl x509 -in Revoked -addreject serverAuth";
    assert_eq!(folder.shell(&format!("({make}) > bundle.pem")).0, 0);
    assert!(
        folder
            .renders()
            .contains("does not trust Mail, Revoked for servers")
    );
    let rendered = unpacked(&folder.read("out/nodes/web-07.toml"));
    assert_eq!(
        roots.map(|pem| rendered.contains(&pem)),
        [true, false, false]
    );
    folder.edit(
        "caBundleFiles: [bundle.pem]",
        &PLACES[2].replace("FILE", "bundle.pem"),
    );
    folder.refuses("not to be trusted");
}

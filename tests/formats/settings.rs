use std::path::Path;

use crate::support::Source;
use crate::transmitter::ISSUER_AND_AUDIENCE;

#[test]
fn a_source_setting_that_cannot_work_is_named() {
    let ssf = format!("format = 'ssf'\n{ISSUER_AND_AUDIENCE}");
    for (settings, named) in [
        ("format = 'xml'", "xml is not a format"),
        ("format = 'absent.toml'\nroles = []", "cannot read absent.toml"),
        ("format = 'm.toml'", "needs `roles`"),
        ("format = 'okta'\ncascade = true", "`cascade` is for openlineage"),
        ("format = 'tekton'\nactor = 'email'", "has no email"),
        ("format = 'okta'\nclients.a = 7", "a provider's name"),
        ("format = 'okta'\nsecret_env = 'S'", "for hooks only"),
        ("format = 'ssf'", "ssf.issuer"),
        (&ssf, "one of `ssf.jwks_url` and `ssf.jwks_file`"),
        (&format!("{ssf}\nssf.jwks_url = 'http://idp.example/keys'"), "allow_plaintext"),
        ("roles = []\n[[hooks]]\nname = 'h'\nformat = 'okta'", "anyone could call it"),
        (&format!("roles = []\n[[hooks]]\nname = 'h'\n{ssf}\nssf.allow_unsigned = true"), "anyone could call it"),
        ("roles = []\n[avro]\nregistry_url = 'https://me:hunter2@registry.example'", "must not hold a user"),
        ("roles = []\n[avro]\nregistry_url = 'https://registry.example'\nuser = 'me'", "avro.password_file"),
        ("roles = []\n[avro]\nschema_files = ['Cargo.toml']", "Cargo.toml is not a whole Avro schema"),
    ] {
        let error = Source::try_new(Path::new(""), settings).err().expect(settings);
        assert!(error.contains(named) && !error.contains("hunter2"), "{error}");
    }
}

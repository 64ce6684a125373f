use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PublicKeyData, SigningKey,
};

/// A certificate authority that nothing trusts until it is told to.
#[derive(Debug)]
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its private key, both as PEM.
#[derive(Debug, Clone)]
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// The key, in PKCS #8.
    pub key: String,
}

impl Authority {
    /// A new authority with this common name.
    pub fn new(name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// The authority's own certificate, as PEM.
    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// A certificate for a server or a client, valid for these host names and IP addresses.
    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Result<Identity> {
        let hosts: Vec<String> = hosts.iter().map(|&host| host.to_owned()).collect();
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        Ok(Identity {
            certificate: params.signed_by(&key, &self.0)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

impl Identity {
    /// A self-signed certificate of X.509 version 1, as older releases of `openssl x509 -req` make.
    /// `rcgen` makes only version 3, so the fields of RFC 5280, section 4.1, are encoded here.
    pub fn version_1(common_name: &str) -> Result<Self> {
        const ECDSA_WITH_SHA256: &[u8] = &[0x06, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2];
        const COMMON_NAME: &[u8] = &[0x06, 3, 0x55, 4, 3];
        let [integer, bits, text, time, sequence, set] = [0x02, 0x03, 0x0c, 0x17, 0x30, 0x31];

        let key = KeyPair::generate()?;
        let algorithm = der(sequence, &[ECDSA_WITH_SHA256]);
        let attribute = der(sequence, &[COMMON_NAME, &der(text, &[common_name.as_bytes()])]);
        let name = der(sequence, &[&der(set, &[&attribute])]);
        let [from, to] = [b"200101000000Z", b"491231000000Z"].map(|it| der(time, &[it]));
        let (serial, validity) = (der(integer, &[&[1]]), der(sequence, &[&from, &to]));
        let public_key = key.subject_public_key_info();
        let fields = der(sequence, &[&serial, &algorithm, &name, &validity, &name, &public_key]);
        let signature = der(bits, &[&[0], &key.sign(&fields)?]);

        let whole = der(sequence, &[&fields, &algorithm, &signature]);
        let lines: String = whole.chunks(48).map(|it| BASE64_STANDARD.encode(it) + "\n").collect();
        let certificate =
            format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n");
        Ok(Self { certificate, key: key.serialize_pem() })
    }
}

/// One value in DER, of less than 64 KiB.
fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let header = match content.len().to_be_bytes() {
        [.., 0, low] if low < 128 => vec![tag, low],
        [.., 0, low] => vec![tag, 0x81, low],
        [.., high, low] => vec![tag, 0x82, high, low],
    };
    [header, content].concat()
}

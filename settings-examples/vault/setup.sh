#!/usr/bin/env bash
# Sets Vault up to enroll and renew hybrid nodes, and prints the certificate of the CA that signs for
# them, which is your trust anchor. Run it as an administrator, with VAULT_ADDR and VAULT_TOKEN set.
# It is safe to run again, and never replaces a CA. See docs/certificates.md.
set -euo pipefail

# How long a node's certificate lasts, and for how long after a renewal the node can still get another.
CERTIFICATE_LIFE=${CERTIFICATE_LIFE:-720h}
LOGIN_LIFE=${LOGIN_LIFE:-2160h}
# With other mounts, give `signPath` and `loginSignPath` in the fleet file.
CA_MOUNT=${CA_MOUNT:-pki}
LOGIN_MOUNT=${LOGIN_MOUNT:-login}

exec 3>&1 >/dev/null

refuse() {
    echo "$1" >&2
    exit 1
}

if ! vault read sys/auth/hybrid 2>/dev/null && vault policy read node 2>/dev/null; then
    refuse "This Vault has a policy called node already. Give ours another name in a copy of this script."
fi

# ca MOUNT NAME
ca() {
    # Whoever can get a certificate from the trust anchor can be a node, so it must sign nothing else.
    if purpose=$(vault read -field=description "sys/mounts/$1" 2>/dev/null); then
        [[ $purpose == hybrid-nodes ]] || refuse "The mount $1 serves something else. Set CA_MOUNT or LOGIN_MOUNT to a free name."
    else
        vault secrets enable -path="$1" -description=hybrid-nodes -max-lease-ttl=87600h pki
    fi
    issuer=$(vault read -field=default "$1/config/issuers")
    if [[ -z $issuer ]]; then
        vault write "$1/root/generate/internal" common_name="$2" key_type=ec ttl=87600h
    fi
}

ca "$CA_MOUNT" "Hybrid nodes"
# AWS must never trust this one. Its certificates only log in to Vault.
ca "$LOGIN_MOUNT" "Hybrid node logins"
vault read sys/auth/hybrid 2>/dev/null || vault auth enable -path=hybrid cert

# Vault fills these in with the name that a login certificate, or a token, was made for.
name_by_certificate="{{identity.entity.aliases.$(vault read -field=accessor sys/auth/hybrid).name}}"
name_by_token="{{identity.entity.aliases.$(vault read -field=accessor sys/auth/token).name}}"

# role MOUNT LIFE NAMES
role() {
    # Without cn_validations, db-01 could get a certificate for db-02@db-01.
    vault write "$1/roles/node" ttl="$2" max_ttl="$2" \
        allowed_domains="$3" allowed_domains_template=true allow_bare_domains=true cn_validations=hostname \
        allow_subdomains=false allow_localhost=false allow_ip_sans=false allow_wildcard_certificates=false use_csr_sans=false \
        client_flag=true server_flag=false basic_constraints_valid_for_non_ca=true \
        key_type=ec key_bits=256 key_usage=DigitalSignature
}

role "$CA_MOUNT" "$CERTIFICATE_LIFE" "$name_by_certificate"
role "$LOGIN_MOUNT" "$LOGIN_LIFE" "$name_by_certificate,$name_by_token"

# Without allowed_parameters, a node could ask for a longer life with not_after.
vault policy write node - <<END
path "$CA_MOUNT/sign/node" {
  capabilities       = ["update"]
  allowed_parameters = { "csr" = [] }
}
path "$LOGIN_MOUNT/sign/node" {
  capabilities       = ["update"]
  allowed_parameters = { "csr" = [] }
}
END

# One login buys the two certificates of one renewal.
vault write auth/hybrid/certs/node certificate="$(vault read -field=certificate "$LOGIN_MOUNT/cert/ca")" \
    token_policies=node token_no_default_policy=true token_ttl=60s token_num_uses=2

vault write auth/token/roles/enroll allowed_policies=node allowed_entity_aliases='*' \
    orphan=true renewable=false token_no_default_policy=true token_explicit_max_ttl=24h token_num_uses=1

# For whoever runs `hybridctl pki token` and `pki verify`. It can enroll any name, so give it sparingly.
vault policy write hybridctl - <<'END'
path "auth/token/create/enroll" {
  capabilities = ["update"]
}
END

vault read -field=certificate "$CA_MOUNT/cert/ca" >&3

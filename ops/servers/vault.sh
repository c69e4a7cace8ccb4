# shellcheck shell=bash disable=SC2154
version=2.0.1
prefix=$cache/vault-$version

install_server() { conda_forge "$prefix" vault=$version; }

start_server() {
    local address token
    address=127.0.0.1:$(free_port)
    token=$(random_secret)
    # The binary bundles a Snowflake driver that would otherwise probe cloud metadata addresses.
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION=true VAULT_DEV_ROOT_TOKEN_ID=$token launch vault \
        "$prefix/bin/vault" server -dev -dev-no-store-token -dev-listen-address="$address" -log-level=warn
    await answers -H "X-Vault-Token: $token" "http://$address/v1/secret/config"
    # The binary is for tests that seal or stop a Vault of their own.
    publish "TEST_VAULT_URL=http://$address" "TEST_VAULT_TOKEN=$token" "TEST_VAULT_BINARY=$prefix/bin/vault"
}

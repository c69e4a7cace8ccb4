# shellcheck shell=bash disable=SC2154
version=26.7.3
home=$cache/keycloak-$version

install_server() {
    [[ -f $home/.complete ]] && return
    cd "$cache" || exit
    maven dependency:copy -Dartifact=org.keycloak:keycloak-quarkus-dist:$version:tar.gz -DoutputDirectory="$cache"
    tar -xzf keycloak-quarkus-dist-$version.tar.gz
    rm keycloak-quarkus-dist-$version.tar.gz
    # Built once with its database in memory, so that starts are quick and checkouts can share this copy.
    "$home/bin/kc.sh" build --db=dev-mem >/dev/null
    touch "$home/.complete"
}

start_server() {
    local port password
    port=$(free_port)
    password=$(random_secret)
    KC_BOOTSTRAP_ADMIN_USERNAME=admin KC_BOOTSTRAP_ADMIN_PASSWORD=$password \
        JAVA_OPTS_KC_HEAP=-Xmx768m JAVA_OPTS_APPEND=-XX:TieredStopAtLevel=1 launch keycloak \
        "$home/bin/kc.sh" start --optimized --cache=local --hostname-strict=false \
        --http-enabled=true --http-host=127.0.0.1 --http-port="$port"
    await answers "http://127.0.0.1:$port/realms/master"
    publish "TEST_KEYCLOAK_URL=http://127.0.0.1:$port" "TEST_KEYCLOAK_PASSWORD=$password"
}

# shellcheck shell=bash disable=SC2154
newest_initdb() { printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1; }

install_server() { debian "$(newest_initdb)" postgresql; }

start_server() {
    local bin port password home=$dir as_user=()
    bin=$(dirname "$(newest_initdb)")
    port=$(free_port)
    password=$(random_secret)
    if ((EUID == 0)); then
        # PostgreSQL refuses to run as root, and its own user may be unable to reach this checkout.
        home=$(mktemp -d)
        ln -s "$home" "$dir/elsewhere"
        as_user=(setpriv --reuid=postgres --regid=postgres --clear-groups)
    fi
    private_ca "$home"
    echo "$password" >"$home/password"
    ((EUID != 0)) || chown -R postgres: "$home"
    cd "$home" || exit
    "${as_user[@]}" "$bin/initdb" -D data -U postgres -A scram-sha-256 --pwfile=password -E UTF8 --no-locale --no-sync \
        >"$dir/initdb.log"
    launch postgres "${as_user[@]}" "$bin/postgres" -D data -h 127.0.0.1 -p "$port" -k '' -c fsync=off \
        -c ssl=on -c ssl_cert_file="$home/server.pem" -c ssl_key_file="$home/server.key"
    await "$bin/pg_isready" -h 127.0.0.1 -p "$port"
    publish "TEST_POSTGRES_PORT=$port" "TEST_POSTGRES_PASSWORD=$password" "TEST_POSTGRES_CA=$home/ca.pem"
}

# shellcheck shell=bash disable=SC2154
version=1.34.3
prefix=$cache/kubernetes-$version

install_server() { conda_forge "$prefix" kubernetes-server=$version etcd; }

# An API server and its etcd. Tokens need no nodes.
start_server() {
    local etcd peer port token
    etcd=http://127.0.0.1:$(free_port)
    peer=http://127.0.0.1:$(free_port)
    port=$(free_port)
    token=$(random_secret)
    private_ca "$dir"
    openssl genrsa -out "$dir/accounts.key" 2048 2>/dev/null
    echo "$token,admin,admin,system:masters" >"$dir/tokens.csv"
    launch etcd "$prefix/bin/etcd" --data-dir "$dir/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
    launch apiserver "$prefix/bin/kube-apiserver" --etcd-servers="$etcd" \
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port="$port" --endpoint-reconciler-type=none \
        --tls-cert-file="$dir/server.pem" --tls-private-key-file="$dir/server.key" \
        --token-auth-file="$dir/tokens.csv" --authorization-mode=RBAC --service-cluster-ip-range=127.1.0.0/24 \
        --service-account-issuer="https://127.0.0.1:$port" --service-account-key-file="$dir/accounts.key" \
        --service-account-signing-key-file="$dir/accounts.key"
    await answers --cacert "$dir/ca.pem" -H "Authorization: Bearer $token" "https://127.0.0.1:$port/readyz"
    publish "TEST_KUBERNETES_URL=https://127.0.0.1:$port" "TEST_KUBERNETES_TOKEN=$token" "TEST_KUBERNETES_CA=$dir/ca.pem"
}

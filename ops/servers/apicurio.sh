# shellcheck shell=bash disable=SC2154
# A schema registry, and the Python clients that the tests write and read Avro with.
version=2.3.1.Final
home=$cache/apicurio-$version
requirements=$ops/../tests/real/formats/requirements.txt

install_server() {
    cmp -s "$requirements" "$home/.complete" && return
    rm -rf "$home"
    mkdir -p "$home"
    cd "$home" || exit
    maven dependency:copy -Dartifact=io.apicurio:apicurio-registry-app:$version:tar.gz:all -DoutputDirectory="$home"
    tar -xzf ./*.tar.gz
    rm ./*.tar.gz
    python3 -m venv python
    python/bin/pip install -q --disable-pip-version-check -r "$requirements"
    cp "$requirements" .complete
}

start_server() {
    local port url
    port=$(free_port)
    url=http://127.0.0.1:$port/apis/ccompat/v6
    launch apicurio java -Xmx512m -XX:TieredStopAtLevel=1 -Dquarkus.http.host=127.0.0.1 -Dquarkus.http.port="$port" \
        -jar "$home/apicurio-registry-app-$version-runner.jar"
    await answers "$url/subjects"
    publish "TEST_REGISTRY_URL=$url" "TEST_AVRO_PYTHON=$home/python/bin/python"
}

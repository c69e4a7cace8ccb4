# shellcheck shell=bash disable=SC2154
version=4.4.0
jars=$cache/kafka-$version

install_server() {
    [[ -f $jars/.complete ]] && return
    mkdir -p "$jars"
    cp "$ops/servers/kafka.pom.xml" "$jars/pom.xml"
    maven -f "$jars/pom.xml" dependency:copy-dependencies -Dkafka.version=$version -DoutputDirectory="$jars"
    touch "$jars/.complete"
}

start_server() {
    local address controller
    address=127.0.0.1:$(free_port)
    controller=127.0.0.1:$(free_port)
    cat >"$dir/broker.properties" <<SETTINGS
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://$address,CONTROLLER://$controller
controller.listener.names=CONTROLLER
controller.quorum.voters=1@$controller
log.dirs=$dir/data
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
log.retention.check.interval.ms=10000
offsets.topic.replication.factor=1
offsets.topic.num.partitions=4
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
SETTINGS
    local java=(java -Xms1g -Xmx1g -cp "$jars/*")
    "${java[@]}" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn kafka.tools.StorageTool format \
        -t "A$(random_secret | cut -c1-20)A" -c "$dir/broker.properties" >"$dir/format.log"
    launch kafka "${java[@]}" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
        -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info kafka.Kafka "$dir/broker.properties"
    await grep -q 'Kafka Server started' "$dir/kafka.log"
    publish "KAFKA_BOOTSTRAP=$address" "KAFKA_JARS=$jars"
}

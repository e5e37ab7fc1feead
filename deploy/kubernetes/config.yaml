name: plant-a
kafka:
  bootstrap_servers: kafka:9093
  client:
    security_protocol: SASL_SSL
    ssl_cafile: /etc/secrets/kafka-ca.pem
    sasl_mechanism: SCRAM-SHA-512
    sasl_plain_username: streamreg
    sasl_plain_password: ${file:/etc/secrets/kafka-password}
input:
  topics: [sensors]
  series: sensor
models:
  pressure:
    formula: pressure ~ temp
output:
  topic: regressions
http:
  host: 0.0.0.0
  port: 8080
  token: ${file:/etc/secrets/token}

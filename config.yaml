# A starting configuration. It works with `streamreg broker` and messages such as
#   {"sensor": "boiler-7", "temp": 21.5, "pressure": 101.2}
# docs/configuration.md describes every setting.

name: plant-a                      # the consumer group, and the prefix of the internal topics
kafka:
  bootstrap_servers: localhost:9092
input:
  topics: [sensors]
  series: sensor                   # one fit for each value of this field; $key is the Kafka key
  # time: ts                       # the event time field (default: the Kafka timestamp)
  # time_unit: ms                  # required if that field is a number
models:
  pressure:
    formula: pressure ~ temp       # response ~ predictors, as in R; see docs/formulas.md
output:
  topic: regressions
  every: 1s                        # publish each changed fit at most this often
# notify:                          # where to send alerts; see docs/notifications.md
#   - {alertmanager: "http://localhost:9093"}
http: {host: 127.0.0.1, port: 8080}

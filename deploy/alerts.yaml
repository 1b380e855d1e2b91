# Prometheus alerting rules, for a scrape job named streamtts. See docs/operations.md.
groups:
  - name: streamtts
    rules:
      - alert: StreamttsDown
        expr: up{job="streamtts"} == 0 or streamtts_devices == 0
        for: 3m
        annotations:
          summary: The server does not answer, or has no device that is serving.
      - alert: StreamttsRestarting
        expr: sum by (instance) (increase(streamtts_restarts_total[15m])) > 2
        annotations:
          summary: Processes keep dying or freezing. The log says why.
      - alert: StreamttsRefusing
        expr: >-
          sum by (instance) (rate(streamtts_turns_total{outcome="overloaded"}[5m]))
          > 0.01 * sum by (instance) (rate(streamtts_turns_total[5m]))
        for: 5m
        annotations:
          summary: Over 1% of turns are refused. Add a device, or look for a key that is at its share.
      - alert: StreamttsFailing
        expr: sum by (instance) (rate(streamtts_turns_total{outcome=~"internal|no_audio"}[5m])) > 0
        for: 10m
        annotations:
          summary: Turns keep failing through no fault of their clients.
      - alert: StreamttsUnderruns
        expr: rate(streamtts_underruns_total[5m]) > 0.001 * rate(streamtts_audio_seconds_total[5m])
        for: 5m
        annotations:
          summary: Listeners hear more than one gap in 1,000 seconds. Lower limits.turns.
      - alert: StreamttsSlowFirstAudio
        expr: histogram_quantile(0.95, rate(streamtts_first_audio_seconds_bucket[5m])) > 1
        for: 5m
        annotations:
          summary: One turn in twenty waits over a second for its first audio.

# For Ray's `serve run` or `serve deploy`, not for `streamtts serve`. See docs/scaling.md.
# As it stands: two replicas of nano, a core each. The comments give the values for one replica per GPU.
proxy_location: EveryNode
http_options:
  host: 127.0.0.1 # Set STREAMTTS_API_KEY on every machine before you make this 0.0.0.0.
  port: 8000

applications:
  - name: streamtts
    route_prefix: /
    import_path: streamtts.ray_serve:build
    # Any keys from docs/configuration.md, but leave out api_keys: Ray logs these.
    args:
      model: nano # bosonai/higgs-audio-v3-tts-4b
      device: cpu # cuda
      # On several machines, a shared file system that has locks.
      voice_dir: ~/.local/share/streamtts/voices
      # These two size a replica to its core. Remove them for a GPU.
      cpu_threads: 1
      limits:
        turns: 4
    deployments:
      - name: streamtts
        ray_actor_options:
          num_cpus: 1 # 4
          num_gpus: 0 # 1
        num_replicas: 2
        # To scale by open sockets and HTTP requests, put this in place of num_replicas:
        # autoscaling_config:
        #   min_replicas: 1
        #   max_replicas: 8
        #   target_ongoing_requests: 3 # about 70% of limits.turns
        #   upscale_delay_s: 5
        #   downscale_delay_s: 600
        health_check_period_s: 2
        # How long a replica that is being removed may keep its open sockets.
        graceful_shutdown_timeout_s: 600

# docker compose -f deploy/compose.yaml up cpu     (or gpu). See docs/deploy.md.
name: streamtts

x-server: &server
  # Only this machine can connect. Set a key before you publish the port more widely.
  ports: ["127.0.0.1:8000:8000"]
  environment:
    - STREAMTTS_API_KEY
    - HF_TOKEN
  volumes:
    - models:/models
    - voices:/voices
  networks:
    default:
      aliases: [streamtts]
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  restart: unless-stopped
  # Longer than timeouts.drain_s.
  stop_grace_period: 40s

services:
  cpu:
    <<: *server
    profiles: [cpu]
    image: streamtts:cpu
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: ["--model", "nano", "--device", "cpu"]

  gpu:
    <<: *server
    profiles: [gpu]
    image: streamtts:gpu
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        TORCH_INDEX: ""
    command: ["--model", "${STREAMTTS_MODEL:-openbmb/VoxCPM2}", "--device", "cuda"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  models:
  voices:

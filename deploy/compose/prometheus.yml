global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard know the job by this name.
  - job_name: actonce
    authorization:
      credentials_file: /secrets/token
    static_configs:
      - targets: ["server-1:7411", "server-2:7411"]

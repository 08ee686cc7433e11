global:
  scrape_interval: 15s

scrape_configs:
  - job_name: klamm
    static_configs:
      - targets: ["klamm:9644"]

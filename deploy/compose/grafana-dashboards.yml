apiVersion: 1
providers:
  - name: actonce
    type: file
    options:
      path: /dashboards

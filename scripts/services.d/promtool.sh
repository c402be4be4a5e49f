# Prometheus's rule checker.
provide() { need promtool prometheus prometheus; }

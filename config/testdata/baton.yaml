# Locks of the checkout service.
prefix: checkout
ttl: 15s
max_hold: 5m     # a hung job must not keep a lock for ever
max_wait: 30s
reentry_depth: 2
fair_window: 5ms
polling: false
log_level: warn
log_format: json

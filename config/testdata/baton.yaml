# Locks of the checkout service.
prefix: checkout
ttl: 15s
max_wait: 30s
max_waiters: 200 # shed load early
warn_after: 1m   # finds a forgotten Unlock
fair_window: 5ms
polling: false
log_level: warn
log_format: json

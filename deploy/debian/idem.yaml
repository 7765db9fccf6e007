# /usr/share/doc/idem/docs/configuration.md has every setting. Secrets go in /etc/idem/environment.
upstream: http://127.0.0.1:3000
listen: 127.0.0.1:8080
# For one host. Gateways on several must share PostgreSQL, MySQL or Redis.
store: sqlite:/var/lib/idem/idem.db
spool_dir: /var/cache/idem

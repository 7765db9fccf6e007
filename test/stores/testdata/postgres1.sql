CREATE TABLE IF NOT EXISTS idem_schema (version integer PRIMARY KEY);

CREATE TABLE IF NOT EXISTS idem_records (
	claimed_at   bigint   NOT NULL,
	lease_until  bigint   NOT NULL,
	expires_at   bigint   NOT NULL,
	barred_until bigint   NOT NULL DEFAULT 0,
	version      integer  NOT NULL DEFAULT 0,
	state        smallint NOT NULL,
	id           bytea    PRIMARY KEY,
	owner        bytea    NOT NULL,
	meta         bytea    NOT NULL,
	bars         bytea,
	result       bytea
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX IF NOT EXISTS idem_records_by_expiry ON idem_records (state, expires_at);

INSERT INTO idem_schema VALUES (1) ON CONFLICT DO NOTHING;

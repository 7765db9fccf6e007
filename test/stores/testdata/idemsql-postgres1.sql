CREATE TABLE IF NOT EXISTS idem_sql_schema (version integer PRIMARY KEY);

CREATE TABLE IF NOT EXISTS idem_calls (
	claimed_at bigint NOT NULL,
	sweep_at   bigint NOT NULL,
	expires_at bigint NOT NULL,
	id         bytea  PRIMARY KEY,
	owner      bytea  NOT NULL,
	meta       bytea  NOT NULL,
	result     bytea
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX IF NOT EXISTS idem_calls_by_sweep ON idem_calls (sweep_at);

CREATE TABLE IF NOT EXISTS idem_history (
	number   bigint GENERATED ALWAYS AS IDENTITY,
	moved_at bigint NOT NULL,
	subject  bytea  NOT NULL,
	state    bytea  NOT NULL,
	PRIMARY KEY (subject, number)
);

INSERT INTO idem_sql_schema VALUES (1) ON CONFLICT DO NOTHING;

CREATE TABLE orders (id INTEGER PRIMARY KEY, state VARCHAR(20) NOT NULL);
INSERT INTO orders VALUES (7, 'paid');
INSERT INTO idem_calls (id, owner, meta, result, claimed_at, sweep_at, expires_at) VALUES (
	'\x27f8fa84847b76745cc2111d2bd68f254a53756bab1376a0972328781c04c1ee',
	'\x13b62c54e1e93ad9a2f975bc8e4d1574',
	'\x017860384866af4177231cb6a1f781357de189d3c7c32f3e0daf47c5dd1c2e71bb0001e2d403000463616c6c0370617903616461016b0000076669787475726500',
	'\x01227265636569707422', 1798896892158, 11022268929012, 11022268929015);
INSERT INTO idem_history (subject, state, moved_at) VALUES ('\x1a31662c89cb8922d906112b80d27cb9cb8418ed0877c94ae3111cc53887b2bd', '\x70616964', 1798896892161);

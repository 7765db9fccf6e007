CREATE TABLE IF NOT EXISTS idem_schema (version INT NOT NULL PRIMARY KEY) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS idem_records (
	id           VARBINARY(32) NOT NULL PRIMARY KEY,
	state        TINYINT       NOT NULL,
	owner        VARBINARY(16) NOT NULL,
	version      INT           NOT NULL DEFAULT 0,
	claimed_at   BIGINT        NOT NULL,
	lease_until  BIGINT        NOT NULL,
	expires_at   BIGINT        NOT NULL,
	barred_until BIGINT        NOT NULL DEFAULT 0,
	bars         LONGBLOB,
	meta         LONGBLOB      NOT NULL,
	result       LONGBLOB,
	INDEX idem_records_by_expiry (state, expires_at)
) ENGINE = InnoDB;

INSERT INTO idem_schema VALUES (1) ON DUPLICATE KEY UPDATE version = version;

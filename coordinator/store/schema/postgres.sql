-- Format 1 of a shared workspace's database. docs/reference/formats.md describes it.

-- IF NOT EXISTS would ask for the right to create one, even of a role that has been given this schema.
DO $$ BEGIN IF to_regnamespace('ccsfs') IS NULL THEN CREATE SCHEMA ccsfs; END IF; END $$;

CREATE TABLE ccsfs.format (number integer NOT NULL);
INSERT INTO ccsfs.format VALUES (1);

CREATE SEQUENCE ccsfs.tickets;

-- Whatever changes a workspace holds the lock on its row here until it commits, so positions are in commit order.
CREATE TABLE ccsfs.workspaces (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    identity uuid NOT NULL DEFAULT gen_random_uuid(),
    position bigint NOT NULL DEFAULT 0
);

-- A host's grants last while its lease does. After a lapse it gets a new term, and commits of the old one are fenced.
CREATE TABLE ccsfs.hosts (
    workspace integer REFERENCES ccsfs.workspaces ON DELETE CASCADE,
    id uuid,
    name text NOT NULL,
    term bigint NOT NULL DEFAULT 0,
    until timestamptz NOT NULL DEFAULT clock_timestamp(),
    ticket bigint NOT NULL DEFAULT 0,
    asks bytea,
    PRIMARY KEY (workspace, id),
    UNIQUE (workspace, name)
);

-- The journal. `body` is a `SharedCommit`, and the two arrays of keys are its footprint.
CREATE TABLE ccsfs.commits (
    workspace integer,
    position bigint,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    is_base boolean NOT NULL DEFAULT false,
    bytes bigint NOT NULL,
    writes bigint[] NOT NULL DEFAULT '{}',
    under bigint[] NOT NULL DEFAULT '{}',
    digests bytea[] NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (workspace, position)
);

-- With a base, `data` is what was appended to that content.
CREATE TABLE ccsfs.contents (
    workspace integer,
    digest bytea,
    base bytea,
    data bytea NOT NULL,
    PRIMARY KEY (workspace, digest)
);

-- NULL if it is not there, or a part of it.
CREATE FUNCTION ccsfs.content(space integer, wanted bytea) RETURNS bytea LANGUAGE sql STABLE AS $$
    WITH RECURSIVE chain AS (
        SELECT 0 AS depth, base, data FROM ccsfs.contents WHERE workspace = space AND digest = wanted
        UNION ALL
        SELECT depth + 1, link.base, link.data FROM chain, LATERAL (
            SELECT base, data FROM ccsfs.contents WHERE workspace = space AND digest = chain.base LIMIT 1
        ) AS link
    )
    SELECT string_agg(data, '' ORDER BY depth DESC) FROM chain HAVING bool_or(base IS NULL)
$$;

-- The next commits, at most 256 and about 2 MiB. Each is five elements: its position, its body, and the digest, base and
-- data of its content if that is one and small.
CREATE FUNCTION ccsfs.page(space integer, seen bigint, through bigint) RETURNS bytea[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(ARRAY[int8send(position), body, digest, base, data]) FROM (
            SELECT *, sum(bytes) OVER (ORDER BY position) - bytes AS earlier_bytes FROM (
                SELECT position, bytes, digests, body FROM ccsfs.commits
                WHERE workspace = space AND position > seen AND position <= through ORDER BY position LIMIT 256
            ) AS next
        ) AS page LEFT JOIN LATERAL (
            SELECT digest, base, data FROM ccsfs.contents
            WHERE workspace = space AND digest = digests[1] AND cardinality(digests) = 1 AND bytes <= 2 << 20 LIMIT 1
        ) AS content ON true
        WHERE earlier_bytes < 2 << 20 ORDER BY position
    );
END
$$;

-- A host's one way to write: it renews its lease, replaces its asks, and offers commits that it made having followed
-- the journal up to `seen`. They are accepted in order, up to the first that is fenced or collides with a later one.
-- `news` is the first page of what it had not seen.
CREATE FUNCTION ccsfs.exchange(
    space integer, host uuid, seen bigint, lease_seconds float8, new_asks bytea, has_released boolean,
    offers json, bodies bytea[], new_digests bytea[], new_bases bytea[], new_data bytea[],
    OUT accepted integer, OUT last bigint, OUT new_term bigint, OUT new_ticket bigint, OUT seconds float8,
    OUT rivals bytea[], OUT news bytea[]
) LANGUAGE plpgsql AS $$
DECLARE
    offer record;
    before bigint;
    moment timestamptz;
BEGIN
    SELECT position INTO STRICT before FROM ccsfs.workspaces WHERE id = space FOR NO KEY UPDATE;
    moment := clock_timestamp();
    UPDATE ccsfs.hosts
    SET term = term + (until < moment)::integer, until = moment + make_interval(secs => lease_seconds),
        ticket = nextval('ccsfs.tickets'), asks = new_asks
    WHERE workspace = space AND id = host
    RETURNING term, ticket INTO STRICT new_term, new_ticket;

    accepted := 0;
    IF offers IS NOT NULL THEN
        FOR offer IN
            SELECT * FROM json_to_recordset(offers)
            AS (term bigint, bytes bigint, writes bigint[], under bigint[], reads bigint[], digests bytea[])
        LOOP
            EXIT WHEN offer.term <> new_term OR seen > before;
            IF seen < before THEN
                EXIT WHEN EXISTS (
                    SELECT FROM ccsfs.commits WHERE workspace = space AND position > seen AND position <= before AND (
                        is_base OR writes && (offer.writes || offer.under || offer.reads)
                        OR under && (offer.writes || offer.reads)
                    )
                );
            END IF;
            accepted := accepted + 1;
            INSERT INTO ccsfs.commits (workspace, position, bytes, writes, under, digests, body)
            VALUES (space, before + accepted, offer.bytes, offer.writes, offer.under, offer.digests, bodies[accepted]);
        END LOOP;
    END IF;

    last := before + accepted;
    IF accepted > 0 THEN
        -- What a turned-down commit brought must not stay, where no purge would know of it.
        INSERT INTO ccsfs.contents
        SELECT space, new.* FROM unnest(new_digests, new_bases, new_data) AS new(digest, base, data)
        WHERE accepted = cardinality(bodies) OR new.digest IN (
            SELECT unnest(digests) FROM ccsfs.commits WHERE workspace = space AND position > before
        )
        ON CONFLICT DO NOTHING;
        UPDATE ccsfs.workspaces SET position = last WHERE id = space;
    ELSE
        -- Grants only make refusals early, so they need not wait for the disk.
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;

    seconds := extract(epoch FROM moment);
    IF seen < before THEN
        news := ccsfs.page(space, seen, before);
    END IF;
    rivals := ARRAY(
        SELECT int8send(term) || int8send(ticket) || asks FROM ccsfs.hosts
        WHERE workspace = space AND id <> host AND asks IS NOT NULL AND until >= moment
    );
    IF accepted > 0 OR (has_released AND cardinality(rivals) > 0) THEN
        PERFORM pg_notify('ccsfs_' || space, last || ' ' || host);
    END IF;
END
$$;

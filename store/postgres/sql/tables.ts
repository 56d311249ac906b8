/**
 * The tables of format 1. Names are `bytea`, since `text` cannot hold U+0000.
 *
 * A session's key is a row of `keys`, and a feed, mailbox or group a row of `logs`. Either is the
 * holder of some `records` and `entries`, as in any other store.
 */
import { POSTGRES_POLL_MS } from "../../../server_limits.ts";

export const NEWS_CHANNEL = "holdfast";

/** Rows come and go all the time, so a vacuum does not wait for a fifth of the table to be dead. */
const CHURNING = "autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0";

/** The logs that are read across all holders, in the order of their offsets. */
export const AGENDAS = `log in ('due/feeds', 'due/letters', 'mailboxes/acknowledged')`;

export const TABLES = `
-- Every table has a primary key. Where all tables are published, one with none cannot be updated.
create table about (format integer primary key);
create sequence holders;
-- When a notification was last sent, in milliseconds. A sequence is outside every transaction.
create sequence bell;

create table servers (
  id text primary key,
  seen_at timestamptz not null,
  expires_at timestamptz not null,
  is_enrolled boolean not null default false
) with (fillfactor = 20);

-- The owner is a server, or else 'free', 'parked' or 'erased'. Each claim raises the fence.
create table keys (
  name bytea primary key,
  id bigint not null default nextval('holders'),
  owner text not null,
  token text,
  fence bigint not null default 0,
  version bigint not null default 0,
  was_taken_over boolean not null default false
) with (fillfactor = 50, ${CHURNING});
create index on keys (owner);

-- A writer locks this row until it commits, so the order of a log is the order of commits.
create table logs (
  name bytea primary key,
  id bigint not null unique default nextval('holders'),
  changed_by xid8,
  has_pending boolean not null default false,
  mail_cost bigint not null default 0,
  mail_acknowledged bigint not null default 0
) with (${CHURNING});
create index on logs (changed_by);
create index on logs (id) where has_pending;
create index on logs (id) where mail_cost > 0;

create table records (
  holder bigint, name bytea, bytes bytea not null, primary key (holder, name)
) with (fillfactor = 50, ${CHURNING});

create table entries (
  holder bigint, log bytea, place bigint, bytes bytea not null, primary key (holder, log, place)
) with (${CHURNING});
create index on entries (log, place) where ${AGENDAS};

-- Compressing what is about to be deleted costs more than it saves.
alter table records alter bytes set storage external;
alter table entries alter bytes set storage external;

-- What the SQL functions have added to a log, until a server has put it through the log's rules.
create table pending (
  holder bigint,
  id bigint generated always as identity,
  micros bigint not null,
  stamp text not null,
  size integer not null,
  value jsonb not null,
  primary key (holder, id)
) with (${CHURNING});

-- The last write to the logs from each connection, for when the answer to its COMMIT is lost.
create table writers (
  id text primary key, number bigint not null, seen_at timestamptz not null default now()
) with (fillfactor = 20);

create table messages (
  server text,
  id bigint generated always as identity,
  kind text not null,
  bytes bytea not null,
  primary key (server, id)
) with (${CHURNING});

-- What once has committed. The source is a client's outbox, or the hash of a key with the number 0.
create table results (
  source bytea,
  number bigint,
  made_at timestamptz not null default now(),
  bytes bytea,
  primary key (source, number)
);
create index on results (made_at);
-- For each outbox, the last call whose result has been deleted.
create table forgotten (source bytea primary key, number bigint not null);
`;

/**
 * Ends the head of a function. A plan is made once, perhaps while the tables are empty, and so it must
 * not be one that reads a whole table.
 */
export const PLPGSQL = `language plpgsql set search_path from current set jit = off
  set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off
  set enable_hashjoin = off set enable_mergejoin = off`;

/** A statement for each function that writes: nobody may be told of a commit that a crash could undo. */
export const WAIT_FOR_DISK = `if current_setting('synchronous_commit') = 'off' then
    set local synchronous_commit = on;
  end if`;

/** What the functions for keys and for logs have in common. */
export const ROWS = `
create function micros() returns bigint language sql
as $$ select (extract(epoch from clock_timestamp()) * 1000000)::bigint $$;

-- Has the servers look for news. A NOTIFY holds a lock on the whole cluster through its commit, so
-- few are sent. A server that has heard one keeps looking for a while.
create function ring() returns void ${PLPGSQL} as $$
declare ms bigint := micros() / 1000;
begin
  if abs(ms - (select last_value from bell)) < ${POSTGRES_POLL_MS.busy} then return; end if;
  perform setval('bell', ms), pg_notify('${NEWS_CHANNEL}', current_schema());
end $$;

create function wipe(doomed bigint) returns void ${PLPGSQL} as $$
begin
  delete from records where holder = doomed;
  delete from entries where holder = doomed;
end $$;

-- Takes what changes.ts makes. Each row's slot is its holder's place in ids, where 0 means to skip it.
create function change_rows(
  ids bigint[], slots integer[], names bytea[], places bigint[], ends bigint[], bodies bytea[]
) returns void ${PLPGSQL} as $$
begin
  ${WAIT_FOR_DISK};
  delete from entries using unnest(slots, names, places, ends) c (slot, name, first, until)
  where until is not null and holder = ids[slot] and log = c.name and place >= first and place < until;
  delete from records using unnest(slots, names, places, bodies) c (slot, name, place, body)
  where place is null and body is null and holder = ids[slot] and records.name = c.name;
  insert into records select ids[slot], name, body
  from unnest(slots, names, places, bodies) c (slot, name, place, body)
  where place is null and body is not null and ids[slot] > 0
  on conflict (holder, name) do update set bytes = excluded.bytes;
  insert into entries select ids[slot], name, place, body
  from unnest(slots, names, places, bodies) c (slot, name, place, body)
  where place is not null and body is not null and ids[slot] > 0;
end $$;

-- A page of a log. If there is more, the last row has the next entry's place and no bytes.
create function page(owner_id bigint, log_name bytea, first bigint, most_rows bigint, room bigint)
returns table (entry_place bigint, entry_bytes bytea) stable ${PLPGSQL} as $$
begin
  for entry_place, entry_bytes in
    select place, bytes from entries
    where holder = owner_id and log = log_name and place >= first order by place
  loop
    if most_rows <= 0 or room <= 0 then entry_bytes := null; end if;
    return next;
    exit when entry_bytes is null;
    most_rows := most_rows - 1;
    room := room - length(entry_bytes);
  end loop;
end $$;
`;

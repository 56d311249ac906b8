/** The functions for feeds, mailboxes and groups. They move rows, and know none of the rules. */
import { MAX_DEPTH, MAX_NAME_LENGTH } from "../../../limits.ts";
import { MAX_SQL_VALUE_BYTES, POSTGRES_BATCH } from "../../../server_limits.ts";
import { FEED_PREFIX } from "../../logs/feed_rules.ts";
import { MAILBOX_PREFIX } from "../../logs/mailbox.ts";
import { AGENDAS, PLPGSQL, WAIT_FOR_DISK } from "./tables.ts";

/** A stamp starts with this many characters that name the run of Postgres. */
export const ORIGIN_LENGTH = 8;
/** A feed that has ended has a record of this name, for `append` to find. */
export const ENDED_RECORD = "ended";

export const LOGS = `
-- A dump can be restored with no restart. That gives the table a new file, and so starts a new run too.
create function stamp() returns text language sql as $$
  select left(md5(extract(epoch from pg_postmaster_start_time()) || pg_relation_filepath('logs')), ${ORIGIN_LENGTH})
    || coalesce(to_hex(pg_current_xact_id_if_assigned()::text::bigint), '')
$$;

-- Parts of some logs, as of one moment. A slot is a log's place in log_names. excerpt.ts reads this.
create function load(
  log_names bytea[], record_limits integer[], record_slots integer[], record_names bytea[],
  page_slots integer[], page_logs bytea[], page_firsts bigint[], page_rows bigint[], page_bytes bigint[]
) returns table (kind text, slot integer, label bytea, number bigint, body bytea)
stable ${PLPGSQL} as $$
declare
  ids bigint[] := array(
    select coalesce((select id from logs where name = n), 0) from unnest(log_names) n
  );
begin
  return query
  select 'now', 0, stamp()::bytea, micros(), pg_current_xact_id_if_assigned()::text::bytea
  union all select 'record', s, r.name, null, r.bytes from generate_subscripts(ids, 1) s, lateral (
    select name, bytes from records where holder = ids[s] order by name limit record_limits[s]
  ) r
  union all select 'named', w.s, name, null, bytes
  from unnest(record_slots, record_names) w (s, n) join records on holder = ids[w.s] and name = w.n
  union all select 'entry', w.at::integer, null, p.entry_place, p.entry_bytes
  from unnest(page_slots, page_logs, page_firsts, page_rows, page_bytes) with ordinality
    w (s, l, f, r, b, at), page(ids[w.s], w.l, w.f, w.r, w.b) p
  union all select 'pending', s, convert_to(p.id || ' ' || p.stamp, 'UTF8'), p.micros,
    convert_to(p.value::text, 'UTF8')
  from generate_subscripts(ids, 1) s, lateral (
    select * from (
      select *, sum(size) over (order by id) - size as before
      from (select * from pending where holder = ids[s] order by id limit ${POSTGRES_BATCH.steps}) a
    ) b where before < ${POSTGRES_BATCH.bytes}
  ) p
  union all select 'last-pending', s, null, (select max(id) from pending where holder = ids[s]), null
  from generate_subscripts(ids, 1) s;
end $$;

-- Locks these logs until the commit, and loads them. Unless it waits, it skips those that are locked.
create function lock_logs(waits boolean, log_names bytea[], record_limits integer[])
returns table (kind text, slot integer, label bytea, number bigint, body bytea) ${PLPGSQL} as $$
declare wanted record;
begin
  for wanted in select * from unnest(log_names) with ordinality w (name, at) loop
    if waits then
      insert into logs (name) values (wanted.name)
      on conflict (name) do update set changed_by = null where false;
    elsif not exists (select from logs where name = wanted.name) then
      begin
        insert into logs (name) values (wanted.name) on conflict do nothing;
      exception when lock_not_available then null;
      end;
    end if;
    return query select 'locked', wanted.at::integer, null::bytea, id, null::bytea
    from logs where name = wanted.name for update skip locked;
  end loop;
  return query select * from load(log_names, record_limits, '{}', '{}', '{}', '{}', '{}', '{}', '{}');
end $$;

-- A log's state is 'changed', 'wiped' if its old rows go first, or 'empty' if it goes altogether.
create function save_logs(
  locked_by xid8, writer text, write_number bigint,
  ids bigint[], states text[], folded_to bigint[], costs bigint[], acknowledged bigint[],
  slots integer[], names bytea[], places bigint[], ends bigint[], bodies bytea[]
) returns void ${PLPGSQL} as $$
begin
  if locked_by is distinct from pg_current_xact_id_if_assigned() then
    raise 'the transaction is not open: pass a client between BEGIN and COMMIT, and await the write'
    using errcode = 'no_active_sql_transaction';
  end if;
  for at in 1..cardinality(ids) loop
    if states[at] <> 'changed' then perform wipe(ids[at]); end if;
    if folded_to[at] > 0 then delete from pending where holder = ids[at] and id <= folded_to[at]; end if;
    if states[at] = 'empty' then
      delete from logs where id = ids[at] and not exists (select from pending where holder = ids[at]);
    end if;
    update logs set changed_by = locked_by, mail_cost = costs[at], mail_acknowledged = acknowledged[at],
      has_pending = has_pending and exists (select from pending where holder = ids[at])
    where id = ids[at];
  end loop;
  perform change_rows(ids, slots, names, places, ends, bodies), ring();
  if writer is null then return; end if;
  insert into writers values (writer, write_number)
  on conflict (id) do update set number = write_number, seen_at = now();
end $$;

-- Waits for any transaction of this writer's that is still open.
create function last_write(writer text) returns bigint ${PLPGSQL} as $$
declare last bigint;
begin
  insert into writers values (writer, 0)
  on conflict (id) do update set seen_at = now() returning number into last;
  return last;
end $$;

-- The logs that come first in an agenda, and the time.
create function first_due(agenda bytea, most integer)
returns table (log_name bytea, due bigint, now bigint) stable ${PLPGSQL} as $$
begin
  return query select (select name from logs where id = holder), place, micros()
  from entries where log = agenda and ${AGENDAS} order by place limit most;
end $$;

create function mail_totals() returns table (cost bigint, acknowledged bigint) stable ${PLPGSQL} as $$
begin
  return query select coalesce(sum(mail_cost), 0)::bigint, coalesce(sum(mail_acknowledged), 0)::bigint
  from logs where mail_cost > 0;
end $$;

-- What has been committed since an earlier snapshot. IDs and times commit out of order, so a cursor
-- over either would skip rows. It deletes the messages that the server has heard.
create function news(me text, since pg_snapshot, heard bigint[])
returns table (news_kind text, number bigint, body bytea) ${PLPGSQL} as $$
begin
  if cardinality(heard) > 0 then delete from messages where server = me and id = any(heard); end if;
  return query
  select 'snapshot', null::bigint, pg_current_snapshot()::text::bytea
  union all select 'changed', changed_by::text::bigint, name from logs
  -- Rows that came from a dump may have IDs that this Postgres has yet to reach.
  where changed_by >= pg_snapshot_xmax(since) and changed_by < pg_snapshot_xmax(pg_current_snapshot())
  union all select 'changed', changed_by::text::bigint, name from logs
  where changed_by = any(array(select pg_snapshot_xip(since)))
  union all (select 'pending', null, name from logs where has_pending limit ${POSTGRES_BATCH.steps})
  union all (select kind, id, bytes from messages where server = me order by id);
end $$;

create function add_pending(kind text, prefix text, log_name text, value jsonb) returns void
${PLPGSQL} as $$
declare
  key bytea := convert_to(prefix || log_name, 'UTF8');
  size integer := octet_length(value::text);
  log_id bigint;
begin
  if log_name is null or (log_name = '' and kind = 'user') or length(log_name) > ${MAX_NAME_LENGTH} then
    raise 'the name of a % is %; it must be text of up to ${MAX_NAME_LENGTH} characters',
      kind, quote_nullable(left(log_name, 60)) using errcode = 'invalid_parameter_value';
  elsif size > ${MAX_SQL_VALUE_BYTES} then
    raise 'the value for % "%" is % bytes of JSON; the limit is ${MAX_SQL_VALUE_BYTES}', kind, log_name, size
    using errcode = 'program_limit_exceeded';
  elsif value @? 'strict $.**{${MAX_DEPTH - 1}}' then
    raise 'the value for % "%" is nested over ${MAX_DEPTH - 2} levels deep', kind, log_name
    using errcode = 'program_limit_exceeded';
  end if;
  insert into logs (name, changed_by, has_pending) values (key, pg_current_xact_id(), true)
  on conflict (name) do update set changed_by = excluded.changed_by, has_pending = true
  where logs.changed_by is distinct from excluded.changed_by or not logs.has_pending;
  select id into log_id from logs where name = key;
  if exists (select from records where holder = log_id and name = '${
  FEED_PREFIX + ENDED_RECORD
}') then
    raise 'cannot append to feed "%": it has ended', log_name
    using errcode = 'object_not_in_prerequisite_state';
  end if;
  insert into pending (holder, micros, stamp, size, value)
  values (log_id, micros(), stamp(), coalesce(size, 4), coalesce(value, 'null'));
  ${WAIT_FOR_DISK};
  perform ring();
end $$;

-- These two run with their owner's rights, so a role needs only the right to execute them.
create function append(feed text, value jsonb) returns void security definer ${PLPGSQL}
as $$ begin perform add_pending('feed', '${FEED_PREFIX}', feed, value); end $$;

create function send(user_name text, value jsonb) returns void security definer ${PLPGSQL}
as $$ begin perform add_pending('user', '${MAILBOX_PREFIX}', user_name, value); end $$;

revoke execute on function append(text, jsonb), send(text, jsonb) from public;
`;

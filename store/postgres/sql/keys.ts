/** The functions for leases, for claims, and for messages between servers. Each is safe to repeat. */
import { PLPGSQL, WAIT_FOR_DISK } from "./tables.ts";

export const KEYS = `
-- A silence from everyone may have been an outage, so the leases that were good before it restart.
create function pulse(lease_ms integer) returns void ${PLPGSQL} as $$
declare
  lease interval := lease_ms * interval '1 ms';
  last timestamptz := (select max(seen_at) from servers);
begin
  if now() - last <= lease / 2 then return; end if;
  update servers set seen_at = now(), expires_at = greatest(expires_at, now() + lease)
  where id in (select id from servers where expires_at > last for update skip locked);
end $$;

-- Returns whether the lease had held.
create function renew(me text, lease_ms integer, enrolled boolean) returns boolean ${PLPGSQL} as $$
declare held boolean := exists (select from servers where id = me and expires_at > now());
begin
  perform pulse(lease_ms);
  insert into servers values (me, now(), now() + lease_ms * interval '1 ms', enrolled)
  on conflict (id) do update
  set seen_at = excluded.seen_at, expires_at = excluded.expires_at, is_enrolled = enrolled;
  return held;
end $$;

create function resign(me text) returns void ${PLPGSQL} as $$
begin
  update servers set expires_at = '-infinity' where id = me;
end $$;

create function other_servers(me text) returns setof text stable ${PLPGSQL} as $$
begin
  return query select id from servers where is_enrolled and id <> me and expires_at > now();
end $$;

create function tell(recipients text[], bodies bytea[]) returns void ${PLPGSQL} as $$
begin
  insert into messages (server, kind, bytes)
  select recipient, 'told', body from unnest(recipients, bodies) m (recipient, body);
  perform ring();
end $$;

create function unowned(prefix bytea, parked boolean, lease_ms integer) returns setof bytea
${PLPGSQL} as $$
declare owners text[] := '{parked}';
begin
  if not parked then
    perform pulse(lease_ms);
    owners := array(select id from servers where expires_at <= now()) || '{free}';
  end if;
  return query select name from keys
  where owner = any(owners) and substring(name for length(prefix)) = prefix
    and exists (select from records where holder = id);
end $$;

create function unpark() returns void ${PLPGSQL} as $$
begin
  update keys set owner = 'free'
  where name in (select name from keys where owner = 'parked' for update skip locked);
end $$;

create function peek(key_name bytea, record_name bytea) returns bytea stable ${PLPGSQL} as $$
begin
  return (select bytes from keys join records on holder = id
    where keys.name = key_name and records.name = record_name);
end $$;

-- Returns the fence and version, and then the records. The token marks a repeat.
create function claim(me text, lease_ms integer, key_name bytea, new_token text, take_over boolean)
returns table (new_fence bigint, new_version bigint, record_name bytea, record_bytes bytea)
${PLPGSQL} as $$
declare k keys;
begin
  ${WAIT_FOR_DISK};
  perform pulse(lease_ms);
  insert into keys (name, owner) values (key_name, 'free')
  on conflict (name) do update set token = keys.token returning * into k;
  if k.token is distinct from new_token then
    if not take_over and exists (select from servers where id = k.owner and expires_at > now()) then
      return;
    end if;
    if k.owner not in ('free', 'parked', 'erased') then
      k.was_taken_over := true;
      insert into messages (server, kind, bytes) values (k.owner, 'taken', key_name);
      perform ring();
    end if;
    -- With the clock in it, the fence still grows after the key was erased or rolled back.
    update keys set owner = me, token = new_token, fence = greatest(fence + 1, micros()),
      was_taken_over = k.was_taken_over
    where name = key_name returning * into k;
  end if;
  return query select k.fence, k.version, null::bytea, null::bytea
  union all select null, null, name, bytes from records where holder = k.id;
end $$;

-- How a claim stands, given its fence and the last version that it knows to be committed.
create function fate_of(k keys, me text, fence bigint, version bigint) returns text language sql as $$
  select case
    when k.fence > fence then 'taken'
    when k.fence is null or k.fence < fence or k.version < version then 'data-lost'
    when k.owner <> me then 'taken'
    else 'held' end
$$;

create function read_entries(
  me text, key_name bytea, fence bigint, version bigint, log_name bytea, first bigint, room bigint
) returns table (fate text, entry bytea) stable ${PLPGSQL} as $$
declare k keys;
begin
  select * into k from keys where name = key_name;
  return query select fate_of(k, me, fence, version), null::bytea
  union all select null, entry_bytes from page(k.id, log_name, first, room, room)
  where entry_bytes is not null;
end $$;

-- Takes a step for each of some claims, and returns how each stood.
create function use_claims(
  me text, key_names bytea[], fences bigint[], versions bigint[], steps text[],
  slots integer[], names bytea[], places bigint[], ends bigint[], bodies bytea[]
) returns setof text ${PLPGSQL} as $$
declare
  k keys;
  claim record;
  fate text;
  ids bigint[] := array_fill(0, array[cardinality(steps)]);
begin
  for claim in
    select * from unnest(key_names, fences, versions, steps) with ordinality
      c (name, fence, version, step, slot)
  loop
    select * into k from keys where name = claim.name for update;
    fate := fate_of(k, me, claim.fence, claim.version);
    return next fate;
    if fate = 'data-lost' or (fate = 'held' and claim.step = 'erase') then
      perform wipe(k.id);
      -- An owner that was fenced off should hear that the key was taken, and not that it was lost.
      update keys set owner = 'erased', fence = greatest(fence + 1, micros())
      where name = k.name and was_taken_over and fate = 'held';
      if not found then delete from keys where name = k.name; end if;
    elsif fate <> 'held' then
      continue;
    elsif claim.step = 'commit' and k.version = claim.version then
      update keys set version = version + 1 where name = k.name;
      ids[claim.slot] := k.id;
    elsif claim.step in ('free', 'parked') then
      delete from keys where name = k.name and version = 0 and not was_taken_over;
      update keys set owner = claim.step where name = k.name;
    end if;
  end loop;
  perform change_rows(ids, slots, names, places, ends, bodies);
end $$;

-- Deletes empty keys that were last claimed long ago, and what servers that are long gone have left.
create function tidy_keys() returns void ${PLPGSQL} as $$
declare gone text[] := array(select id from servers where seen_at < now() - interval '1 hour');
begin
  delete from keys where owner = any(gone || '{erased,free}') and fence < micros() - 3600000000
    and not exists (select from records where holder = id)
    and not exists (select from entries where holder = id);
  delete from servers where id = any(gone) and not exists (select from keys where owner = servers.id);
  delete from messages where not exists (select from servers where servers.id = server and servers.id <> all(gone));
  delete from writers where seen_at < now() - interval '30 days';
end $$;
`;

/** The functions behind `once`. */
import { ONCE_KEPT_MS, POSTGRES_BATCH } from "../../../server_limits.ts";
import { PLPGSQL, WAIT_FOR_DISK } from "./tables.ts";

export const RESULTS = `
-- Says whether the work is 'new', 'done' or 'forgotten'. It waits for a transaction that is doing it.
create function begin_once(its_source bytea, its_number bigint, out state text, out result bytea)
${PLPGSQL} as $$
begin
  loop
    insert into results (source, number) values (its_source, its_number) on conflict do nothing;
    if found then
      perform from forgotten where source = its_source and number >= its_number;
      state := case when found then 'forgotten' else 'new' end;
      return;
    end if;
    select 'done', bytes into state, result from results
    where source = its_source and number = its_number;
    exit when found;
  end loop;
end $$;

-- Returns whether this is still the transaction that began the work.
create function finish_once(its_source bytea, its_number bigint, result bytea) returns boolean
${PLPGSQL} as $$
begin
  ${WAIT_FOR_DISK};
  update results set bytes = result
  where source = its_source and number = its_number and bytes is null and made_at = now();
  return found;
end $$;

-- Deletes some old results, and returns whether there may be more.
create function tidy_results() returns boolean ${PLPGSQL} as $$
declare deleted integer;
begin
  with old as (
    delete from results where (source, number) in (
      select source, number from results where made_at < now() - ${ONCE_KEPT_MS} * interval '1 ms'
      order by made_at limit ${POSTGRES_BATCH.steps} for update skip locked
    ) returning source, number
  ), marked as (
    insert into forgotten select source, max(number) from old where number > 0 group by 1 order by 1
    on conflict (source) do update set number = greatest(forgotten.number, excluded.number)
  ) select count(*) into deleted from old;
  return deleted = ${POSTGRES_BATCH.steps};
end $$;
`;

import { postgresStore } from "../../store/postgres.ts";
import { logConformance } from "../support/log_conformance.ts";
import {
  bouncerMissing,
  postgresMissing,
  startBouncer,
  startPostgres,
} from "../support/postgres.ts";
import { open, storeConformance } from "../support/store_conformance.ts";

for (const [name, isMissing] of [["postgres", postgresMissing], ["pgbouncer", bouncerMissing]]) {
  const setUp = async () => {
    const stack = new AsyncDisposableStack();
    const postgres = stack.use(await startPostgres());
    const { url } = name === "pgbouncer" ? stack.use(await startBouncer(postgres)) : postgres;
    return Object.assign(stack, { store: await postgresStore(url) });
  };

  storeConformance(name, setUp, isMissing);
  logConformance(name, async () => {
    const stack = await setUp();
    const [a, b] = [await open(stack.store), await open(stack.store)].map((one) => stack.use(one));
    return Object.assign(stack, { a, b });
  }, isMissing);
}

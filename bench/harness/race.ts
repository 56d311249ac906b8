/** Runs entrants in turn, so that a change in the machine's load falls on all of them alike. */
import { Child, denoCommand, profileFlags } from "./child.ts";
import type { Settings } from "./settings.ts";

/** What one run measured, by the name of the quantity. */
export type Sample = Record<string, number>;

export interface Entrant {
  name: string;
  /** Starts the processes, and resolves to a function that does one run of the given length. */
  start(lane: Lane): Promise<(ms: number) => Promise<Sample>>;
}

/** Owns what one entrant starts, and ends it all in reverse order. */
export class Lane extends AsyncDisposableStack {
  constructor(readonly label: string, readonly settings: Settings) {
    super();
  }

  spawn<Role>(side: string, role: URL, command = denoCommand): Child<Role> {
    const label = `${this.label}, ${side}`;
    return this.use(new Child(label, command(role, profileFlags(this.settings.profile, label))));
  }

  /** A temporary folder that lasts as long as the lane. */
  folder(): string {
    const folder = Deno.makeTempDirSync({ prefix: "holdfast-bench-" });
    this.defer(() => Deno.remove(folder, { recursive: true }));
    return folder;
  }
}

/** Resolves to each entrant's samples, in the order of the runs. */
export async function race(row: string, entrants: Entrant[], settings: Settings) {
  console.error(`${row} …`);
  await using lanes = new AsyncDisposableStack();
  const runners = [];
  for (const entrant of entrants) {
    const run = await entrant.start(lanes.use(new Lane(`${row}, ${entrant.name}`, settings)));
    runners.push({ run, samples: [] as Sample[] });
  }
  for (const { run } of runners) await run(settings.warmUpMs);
  for (let round = 0; round < settings.runs; round++) {
    for (const { run, samples } of round % 2 ? runners.toReversed() : runners) {
      samples.push(await run(settings.runMs));
    }
  }
  return runners.map(({ samples }) => samples);
}

/** The faults of a fleet's storm. Each party has its own, one after another. */

export async function harassServer(server, story) {
  const { world, network } = story, { chance } = world, { disk } = server;
  const restart = async (stop) => {
    await stop();
    await world.sleep(chance.scale(3_000));
    server.start();
  };
  await harass(story, [
    () => restart(() => server.crash()),
    () => restart(() => server.shutDown("graceful")),
    () => restart(() => server.shutDown(chance.pick(["hurried", "by signal"]))),
    () => network.cutAt(server.host),
    () => {
      world.note("server unreachable", server.name);
      return network.isolate(server.host, chance.below(3_000));
    },
    async () => {
      server.directoryIsDown = true;
      network.cutAt(server.host);
      await world.sleep(chance.scale(3_000));
      server.directoryIsDown = false;
    },
    () => server.endOne(),
    ...disk?.shared
      ? [() => {
        world.note("server cut off from the store", server.name);
        return disk.cutOff(server.process, chance.below(3_000));
      }]
      : [],
  ]);
}

export async function harassClient(client, story) {
  const { world, network } = story, { chance } = world;
  await harass(story, [
    async () => {
      client.crash();
      await world.sleep(chance.scale(3_000));
      client.start();
    },
    () => network.cutAt(client.process),
    () => {
      world.note("client offline", client.name);
      return network.isolate(client.process, chance.below(4_000));
    },
    () => client.endOne(),
    ...client.disk ? [() => client.suspend()] : [],
  ]);
}

/** Each party gets only some kinds of fault, so that the harsh ones do not always hide the rest. */
async function harass(story, faults) {
  const { world } = story, { chance } = world;
  const chosen = faults.filter(() => chance.hit(0.5));
  while (chosen.length > 0) {
    await world.sleep(chance.hit(0.3) ? chance.scale(1_000) : chance.below(4_000));
    if (!story.isStormy) return;
    await chance.pick(chosen)();
  }
}

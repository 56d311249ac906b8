/** Socket.IO with many messages in each event, as an application that needs speed would use it. */
import { ARRAY_LENGTH, type Driver, type Endpoint, type Receive } from "../../drivers/driver.ts";
import type { Message } from "../../roles/messages.ts";
import { driver as oneByOne } from "./socket_io.ts";

function gathering(endpoint: Endpoint): Endpoint {
  const gathered: Message[] = [];
  const flush = (): void => {
    if (gathered.length > 0) endpoint.send(gathered.splice(0) as unknown as Message);
  };
  return { send: (message) => gathered.push(message) < ARRAY_LENGTH ? undefined : flush(), flush };
}

function spreading(receive: Receive, endpoint: () => Endpoint): Receive {
  return (array) => {
    for (const message of array as unknown as Message[]) receive(message);
    endpoint().flush!();
  };
}

export const driver: Driver = {
  window: () => 16 * ARRAY_LENGTH,
  borrows: true,

  listen(setup, receive, accept) {
    let endpoint: Endpoint;
    return oneByOne.listen(
      setup,
      spreading(receive, () => endpoint),
      (plain) => accept(endpoint = gathering(plain)),
    );
  },

  async dial(setup, receive) {
    const endpoint: Endpoint = gathering(
      await oneByOne.dial(setup, spreading(receive, () => endpoint)),
    );
    return endpoint;
  },
};

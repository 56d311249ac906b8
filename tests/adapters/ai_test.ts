/** `./ai` under the class that `useChat` wraps, with the SDK's mock model. */
import assert from "node:assert/strict";
import { Chat } from "npm:@ai-sdk/react@^4.0.0";
import { convertToModelMessages, streamText, toUIMessageStream } from "npm:ai@^7.0.0";
import { MockLanguageModelV4 } from "npm:ai@^7.0.0/test";
import { chatMethods, chatTransport } from "../../ai.ts";
import { createClient, memoryStore, RemoteError } from "../../mod.ts";
import { BY_NAME, SHARED_KINDS, sharedTest, storesTest } from "../support/cluster.ts";
import { aborted, range, reaches, rejection, sleep, take, until } from "../support/pair.ts";

const FINISH = {
  type: "finish",
  finishReason: { unified: "stop" },
  usage: { inputTokens: {}, outputTokens: {} },
};

/** A model that says what the test tells it to. `run(n)` is its nth answer. */
function puppet(options) {
  const runs = [];
  async function answer({ messages, signal, body }) {
    const { readable, writable } = new TransformStream(), writer = writable.getWriter();
    const give = (part) => void writer.write({ id: "text", ...part }).catch(() => {});
    give({ type: "text-start" });
    runs.push({
      signal,
      body,
      say: (delta) => give({ type: "text-delta", delta }),
      finish: () => (give({ type: "text-end" }), give(FINISH), void writer.close().catch(() => {})),
    });
    const model = new MockLanguageModelV4({ doStream: { stream: readable } });
    const prompt = await convertToModelMessages(messages);
    return toUIMessageStream(streamText({ model, messages: prompt, abortSignal: signal }));
  }
  return {
    runs,
    run: (index) => until(() => runs[index]).then(() => runs[index]),
    options: { ...BY_NAME, methods: chatMethods({ answer, ...options }) },
  };
}

function tab(url, { user = "ada", store, resume, messages } = {}) {
  const client = createClient(url, { credentials: user ?? undefined, store, onLost() {} });
  const transport = chatTransport(client, { resume });
  const chat = new Chat({ id: "chat", transport, messages });
  const answers = () =>
    chat.messages.filter(({ role }) => role === "assistant")
      .map(({ parts }) => parts.map(({ text }) => text ?? "").join(""));
  return {
    ...{ client, transport, chat, answers },
    shows: (...texts) => until(() => JSON.stringify(answers()) === JSON.stringify(texts)),
    ask: (options) => chat.sendMessage({ text: "Why?" }, options),
    async [Symbol.asyncDispose]() {
      await chat.stop();
      await client[Symbol.asyncDispose]();
    },
  };
}

const inMemory = (name, body) => storesTest(name, body, ["memory"]);

storesTest(
  "an answer goes on through a cut and an unmount, and other tabs get it whole",
  async ({ at, start, kind }) => {
    const model = puppet();
    const server = await start(model.options);
    await using first = tab(at.proxy.url);
    first.ask({ body: { tone: "dry" } });
    const run = await model.run(0);
    run.say("One ");
    await first.shows("One ");
    at.proxy.cut();
    run.say("two ");
    await first.shows("One two ");
    await first.chat.stop();

    const { url } = SHARED_KINDS.includes(kind) ? await start(model.options) : server;
    await using second = tab(url);
    const resumed = [first, second].map(({ chat }) => chat.resumeStream());
    run.say("three");
    await Promise.all([first, second].map(({ shows }) => shows("One two three")));
    run.finish();
    await Promise.all(resumed);
    assert.deepEqual(second.chat.lastMessage, first.chat.lastMessage);
    assert.deepEqual([first.chat.status, model.runs.length, run.body], ["ready", 1, {
      tone: "dry",
    }]);

    assert.equal(await second.transport.reconnectToStream({ chatId: "chat" }), null);
    await using late = tab(url, { resume: "last" });
    await late.chat.resumeStream();
    assert.deepEqual([late.answers(), at.errors], [["One two three"], []]);
  },
);

sharedTest("a deploy does not interrupt an answer", async ({ at, start }) => {
  const model = puppet();
  const old = await start(model.options);
  await using page = tab(at.proxy.url);
  const asked = page.ask(), run = await model.run(0);
  run.say("Before ");
  await page.shows("Before ");
  const next = await start(model.options);
  const stopped = old.shutdown({ timeoutMs: 60_000 });
  await next.next();
  run.say("and after");
  await page.shows("Before and after");
  run.finish();
  await Promise.all([asked, stopped]);
  assert.deepEqual([page.chat.status, model.runs.length, at.errors], ["ready", 1, []]);
});

sharedTest(
  "Stop works from a tab on another server, before the first token too",
  async ({ at, start }) => {
    const model = puppet();
    const [a, b] = [await start(model.options), await start(model.options)];
    await using page = tab(a.url);
    await using other = tab(b.url);
    for (const [index, text] of ["", "Some"].entries()) {
      const asked = page.ask(), run = await model.run(index);
      if (text) run.say(text), await page.shows("", text);
      await other.transport.stop("chat");
      await Promise.all([asked, aborted(run.signal)]);
      assert.deepEqual([page.chat.status, page.chat.error], ["ready", undefined]);
    }
    assert.deepEqual(at.errors, []);
  },
);

storesTest(
  "an answer whose server has gone ends with a clear error",
  async ({ at, start, kind }) => {
    const model = puppet({ idleTimeoutMs: 400 });
    const first = await start(model.options);
    await using page = tab(at.proxy.url);
    const asked = page.ask(), run = await model.run(0);
    run.say("Half");
    await page.shows("Half");
    await first.shutdown({ timeoutMs: 0 });
    await start(model.options);
    await asked;
    assert.deepEqual([page.chat.status, page.chat.error.code], ["error", "answer-lost"]);
    assert.match(page.chat.error.message, kind === "memory" ? /no longer kept/ : /has stopped/);
    assert.deepEqual([page.answers(), run.signal.aborted], [["Half"], true]);
  },
);

inMemory(
  "no user can read or stop another's chat, and one with no user is refused",
  async ({ start }) => {
    const model = puppet({ idleTimeoutMs: 400 });
    const { url } = await start(model.options);
    await using ada = tab(url);
    await using eve = tab(url, { user: "eve", resume: "last" });
    const asked = ada.ask(), run = await model.run(0);
    run.say("Secret");
    await ada.shows("Secret");
    const name = { chatId: "chat", answerId: ada.chat.lastMessage.id };
    assert.equal(await eve.transport.reconnectToStream(name), null);
    await assert.rejects(eve.client.follow("chat/read", name).next(), { code: "answer-lost" });
    await eve.client.call("chat/stop", name);
    await eve.client.call("chat/stop", { chatId: "chat" });
    // A model that is only slow does not run into the idle timeout.
    await take(ada.client.follow("chat/read", name), 12);
    run.say(" still");
    run.finish();
    await asked;
    assert.deepEqual(ada.answers(), ["Secret still"]);

    await using nobody = tab(url, { user: null });
    await nobody.ask();
    assert.deepEqual([nobody.chat.error.code, nobody.client.outbox], ["no-user", []]);
    for (const input of [undefined, { chatId: 7 }, { ...name, messages: "Why?" }]) {
      await assert.rejects(eve.client.call("chat/start", input), { code: "invalid-input" });
    }
  },
);

inMemory("a question and a stop that were made offline outlast a reload", async ({ at, start }) => {
  const model = puppet(), store = memoryStore();
  await start(model.options);
  at.proxy.refuse();
  {
    await using page = tab(at.proxy.url, { store });
    const asked = page.ask();
    await until(() => page.client.outbox.length === 1);
    await page.transport.stop("chat");
    await asked;
    page.ask({ body: { is: "second" } });
    await until(() => page.client.outbox.length === 3);
  }
  await using page = tab(at.proxy.url, { store });
  const resumed = page.chat.resumeStream();
  at.proxy.restore();
  await until(() => model.runs.at(-1)?.body);
  model.runs.at(-1).say("At last");
  await page.shows("At last");
  assert.ok(model.runs.slice(0, -1).every(({ signal }) => signal.aborted));
  model.runs.at(-1).finish();
  await resumed;
});

inMemory("a stop that waits for a link does not hit a later answer", async ({ at, start }) => {
  const model = puppet();
  const { url } = await start(model.options);
  await using phone = tab(at.proxy.url);
  await using laptop = tab(url);
  phone.ask();
  const first = await model.run(0);
  await phone.chat.stop();
  at.proxy.refuse();
  at.proxy.cut();
  await reaches(phone.client, "reconnecting");
  await phone.transport.stop("chat");
  const asked = laptop.ask(), second = await model.run(1);
  assert.ok(first.signal.aborted, "a new question stops the chat's last answer");
  at.proxy.restore();
  phone.client.reconnect();
  await until(() => phone.client.outbox.length === 0);
  second.say("Whole");
  second.finish();
  await asked;
  assert.deepEqual(laptop.answers(), ["Whole"]);
});

inMemory(
  "a question that comes twice is answered once, and a user's answers are limited",
  async ({ start }) => {
    const model = puppet();
    await using page = tab((await start(model.options)).url);
    const messages = [{ id: "1", role: "user", parts: [{ type: "text", text: "Why?" }] }];
    const ask = (id) =>
      page.client.call("chat/start", { chatId: `${id}`, answerId: "a", messages });
    await Promise.all([ask(0), ask(0)]);
    for (const id of range(32)) await ask(id);
    await model.run(31);
    await page.ask();
    assert.deepEqual([page.chat.error.code, model.runs.length], ["too-many-answers", 32]);
    await Promise.all(range(32).map((id) => page.transport.stop(`${id}`)));
    await Promise.all(model.runs.map(({ signal }) => aborted(signal)));
  },
);

inMemory("only a deliberate error of answer reaches the page", async ({ at, start }) => {
  const answers = {
    deliberate: () => Promise.reject(new RemoteError("out of credit", "credit")),
    fault: () => Promise.reject(new Error("the key is hunter2")),
    "no stream": () => "text",
    async *midway() {
      yield { type: "text-start", id: "a" };
      yield { type: "data-count", data: 1n };
    },
  };
  const methods = chatMethods({ answer: ({ body }) => answers[body.how]() });
  await using page = tab((await start({ ...BY_NAME, methods })).url);
  const errors = [];
  for (const how in answers) await page.ask({ body: { how } }), errors.push(page.chat.error);
  assert.deepEqual(errors.map(({ code }) => code), [
    "credit",
    ...range(3).map(() => "answer-failed"),
  ]);
  assert.doesNotMatch(errors[1].message, /hunter2/);
  assert.match(at.errors.join("\n"), /hunter2\n.*toUIMessageStream.*\n.*BigInt/i);
});

inMemory("an answer that adds to a message is resumed onto it", async ({ start }) => {
  const { promise, resolve } = Promise.withResolvers();
  async function* answer() {
    yield { type: "tool-output-available", toolCallId: "call", output: new Date(0) };
    await promise;
  }
  const { url } = await start({ ...BY_NAME, methods: chatMethods({ answer }) });
  const part = { type: "tool-pay", toolCallId: "call", input: {}, state: "approval-responded" };
  const history = () => [{
    id: "reply",
    role: "assistant",
    parts: [{ ...part, approval: { id: "a", approved: true } }],
  }];
  await using page = tab(url, { messages: history() });
  await using other = tab(url, { messages: history() });
  const hasOutput = ({ chat }) =>
    until(() => chat.messages[0].parts[0].output === new Date(0).toJSON());
  const asked = page.chat.sendMessage();
  await hasOutput(page);
  const resumed = other.chat.resumeStream();
  await hasOutput(other);
  resolve();
  await Promise.all([asked, resumed]);
  assert.deepEqual([other.chat.messages.length, other.chat.status], [1, "ready"]);
});

inMemory("a mistake in setting it up is named", async ({ start }) => {
  assert.throws(() => chatTransport(undefined), /needs a client from createClient/);
  assert.throws(() => chatMethods({ anwser() {} }), /anwser.*answer/);
  await using page = tab((await start(BY_NAME)).url);
  await page.ask();
  assert.match(page.chat.error.message, /no method named "chat\/start"/);
  assert.match(
    (await rejection(page.transport.stop({ type: "click" }))).message,
    /the id of useChat/,
  );
});

inMemory(
  "Stop passes a queued call that is stuck, and an old failure blocks no resume",
  async ({ start }) => {
    const model = puppet();
    const methods = { ...model.options.methods, stuck: () => Promise.reject(new Error("down")) };
    const { url } = await start({ ...BY_NAME, methods, maxMessageBytes: 10_000, onCallError() {} });
    await using page = tab(url);
    await page.ask({ body: { text: "x".repeat(20_000) } });
    assert.deepEqual([page.chat.error.name, page.client.outbox], ["MessageTooLargeError", []]);
    const asked = page.ask(), run = await model.run(0);
    const stuck = await page.client.enqueue("stuck");
    await page.transport.stop("chat");
    await Promise.all([asked, aborted(run.signal)]);
    await stuck.discard();
  },
);

sharedTest(
  "of questions that come at once only one runs on, and any tab can stop it",
  async ({ start }) => {
    const model = puppet();
    const [a, b] = [await start(model.options), await start(model.options)];
    await using first = tab(a.url);
    await using second = tab(b.url);
    await using third = tab(a.url);
    await Promise.all([first, second].map(({ client }) => reaches(client, "connected")));
    const asked = [first.ask(), second.ask()];
    await Promise.race(asked);
    await third.transport.stop("chat");
    await Promise.all([...asked, ...model.runs.map(({ signal }) => aborted(signal))]);
  },
);

sharedTest("an answer outlasts an outage of the store", async ({ start, database }) => {
  const model = puppet({ idleTimeoutMs: 2000 });
  await using page = tab((await start(model.options)).url);
  const asked = page.ask(), run = await model.run(0);
  run.say("Before ");
  await page.shows("Before ");
  await database.stop();
  await sleep(2600);
  await database.start();
  run.say("and after");
  run.finish();
  await asked;
  assert.deepEqual([page.chat.error, page.answers()], [undefined, ["Before and after"]]);
});

inMemory("a resume keeps the parts that came before a tool's result", async ({ start }) => {
  const { promise, resolve } = Promise.withResolvers();
  async function* answer() {
    yield { type: "text-start", id: "text" };
    yield { type: "text-delta", id: "text", delta: "After" };
    await promise;
  }
  const { url } = await start({ ...BY_NAME, methods: chatMethods({ answer }) });
  const tool = {
    type: "tool-look",
    toolCallId: "call",
    input: {},
    state: "output-available",
    output: 1,
  };
  const history =
    () => [{ id: "reply", role: "assistant", parts: [{ type: "text", text: "Before" }, tool] }];
  await using page = tab(url, { messages: history() });
  await using other = tab(url, { messages: history() });
  const asked = page.chat.sendMessage();
  await page.shows("BeforeAfter");
  const resumed = other.chat.resumeStream();
  await other.shows("Before", "After");
  resolve();
  await Promise.all([asked, resumed]);
  await using late = tab(url, { messages: page.chat.messages, resume: "last" });
  await late.chat.resumeStream();
  assert.deepEqual(late.answers(), ["BeforeAfter"]);
});

inMemory("after sent, the history has a question that was asked offline", async ({ at, start }) => {
  const saved = [], store = memoryStore();
  async function answer({ messages }) {
    await sleep(20);
    saved.push(messages.at(-1).parts[0].text);
    return (async function* () {})();
  }
  await start({ ...BY_NAME, methods: chatMethods({ answer }) });
  at.proxy.refuse();
  {
    await using page = tab(at.proxy.url, { store });
    page.ask();
    await until(() => page.client.outbox.length === 1);
  }
  at.proxy.restore();
  await using page = tab(at.proxy.url, { store });
  await page.transport.sent("chat");
  assert.deepEqual(saved, ["Why?"]);
});

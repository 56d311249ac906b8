/** What the servers of a story were told is stored, and what its devices got. */
import assert from "node:assert/strict";

const nameOf = ({ writer, number }) => `${writer}#${number}`;

export class LogsLedger {
  /** The whole feed, as it was read at the end. */
  truth;
  #world;
  #appends = [];
  #readings = [];
  #letters = [];
  /** For each writer and user, how many lasting letters there have been. */
  #ranks = new Map();

  constructor(world) {
    this.#world = world;
  }

  get isMailDone() {
    return this.#letters.every(({ isPosted, isDone }) => isDone || !isPosted);
  }

  appended(feed, cursor, value) {
    this.#appends.push({ feed, cursor, name: nameOf(value) });
  }

  newReading(feed) {
    const items = [];
    this.#readings.push({ feed, items });
    return items;
  }

  newLetter(user, writer, isBrief) {
    const series = `${writer} to ${user}`;
    const rank = (this.#ranks.get(series) ?? 0) + Number(!isBrief);
    this.#ranks.set(series, rank);
    return this.#letters.push({ user, series, rank, isBrief }) - 1;
  }

  posted(index) {
    this.#letters[index].isPosted = true;
  }

  reported({ letter: index }) {
    const letter = this.#letters[index];
    this.#world.note("letter reported");
    // Every user has a session long before a lasting one expires, though its acknowledgement may be lost.
    assert.ok(letter.isBrief || letter.isDone, `letter ${index} never reached a session`);
    letter.isDone = true;
  }

  /** Returns what to call with each letter that one session gets. */
  newTaker(user) {
    const latest = new Map();
    return (index) => {
      const letter = this.#letters[index], last = latest.get(letter.series);
      this.#world.note(letter.isDone ? "letter taken again, by another session" : "letter taken");
      assert.equal(letter.user, user);
      assert.ok(index > (last?.index ?? -1), `letter ${index} was repeated or reordered`);
      const rank = letter.isBrief ? last?.rank : letter.rank;
      if (!letter.isBrief && last?.rank) assert.equal(rank, last.rank + 1, "a letter was skipped");
      latest.set(letter.series, { index, rank });
      letter.isDone = true;
    };
  }

  checkFeeds() {
    const brief = (items) => items.map(({ cursor, value }) => `${cursor} ${nameOf(value)}`);
    const truth = brief(this.truth), latest = new Map();
    for (const { value: { writer, number } } of this.truth) {
      assert.ok(number > (latest.get(writer) ?? -1), "an append was repeated or reordered");
      latest.set(writer, number);
    }
    for (const { feed, cursor, name } of this.#appends) {
      assert.ok(feed !== "whole" || truth.includes(`${cursor} ${name}`), `append ${name} was lost`);
    }
    for (const { feed, items } of this.#readings) {
      if (feed === "whole") assert.deepEqual(brief(items), truth, "a follower has a gap or repeat");
      items.forEach(({ cursor }, index) => {
        this.#world.note("feed item followed");
        assert.ok(cursor.endsWith(`.${index + 1}`), "a follower has a gap or repeat");
      });
    }
  }
}

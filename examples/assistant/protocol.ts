/** What the page and the server say to each other. */
import type { FeedItem, FeedSnapshot } from "../../mod.ts";

/** The page makes up `id`, so that the server can tell a question that comes twice. */
export type Question = { id: string; text: string };

export const MAX_QUESTION_LENGTH = 2_000;
export const KEPT_QUESTIONS = 1_000;

export interface Assistant {
  identity: string;
  serverMethods: {
    /** The page queues these two, so they keep their order and outlast it. */
    ask(question: Question): void;
    stop(id: string): void;
    /** The user's questions so far, and then new ones. One may be listed twice. */
    questions(): AsyncIterable<FeedSnapshot<Question[]> | FeedItem<Question>>;
    /** An answer's tokens. It throws with the code "stopped" or "expired" if it is cut short. */
    answer(id: string): AsyncIterable<FeedItem<string>>;
  };
}

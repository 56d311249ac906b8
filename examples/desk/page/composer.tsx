import { useChat } from "npm:@ai-sdk/react@^4.0.0";
// @ts-types="npm:@types/react@^19.0.0"
import { type KeyboardEvent, type ReactNode, useRef, useState } from "npm:react@^19.0.0";
import { chatTransport } from "../../../ai.ts";
import { type DeskClient, Problem, useTabText } from "./parts.tsx";

/** How long after their last key someone still counts as typing. */
const TYPING_MS = 3_000;

interface Props {
  client: DeskClient;
  user: string;
  ticket: number;
  onTyping(isTyping: boolean): void;
}

/** Where a reply is written, by hand or from a draft. */
export function Composer({ client, user, ticket, onTyping }: Props): ReactNode {
  const [text, setText] = useTabText(`reply/${ticket}/${user}`);
  const [usedId, setUsedId] = useTabText(`draft/${ticket}/${user}`);
  const [error, setError] = useState<Error>();
  const pause = useRef<ReturnType<typeof setTimeout>>(undefined);

  const transport = chatTransport(client, { resume: "last" });
  const chat = useChat({ id: `${ticket}`, transport, resume: true });
  const isDrafting = chat.status === "submitted" || chat.status === "streaming";
  const answer = chat.messages.findLast(({ role }) => role === "assistant");
  const draft = answer?.parts.map((part) => part.type === "text" ? part.text : "").join("");
  const showsDraft = answer ? answer.id !== usedId && (isDrafting || draft) : isDrafting;

  function type(text: string): void {
    setText(text);
    onTyping(text !== "");
    clearTimeout(pause.current);
    pause.current = setTimeout(() => onTyping(false), TYPING_MS);
  }

  function send(): void {
    if (text.trim() === "") return;
    const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
    type("");
    client.enqueue("reply", { id, ticket, text }).catch((
      error,
    ) => (setText(text), setError(error)));
  }

  function sendOnEnter(event: KeyboardEvent): void {
    if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
    event.preventDefault();
    send();
  }

  function startDraft(): void {
    chat.setMessages([]);
    chat.sendMessage({ text: "Draft a reply." });
  }

  function finishDraft(isWanted: boolean): void {
    if (isWanted) type(text.trim() ? `${text}\n\n${draft}` : draft!);
    setUsedId(answer!.id);
  }

  return (
    <form className="composer" onSubmit={(event) => (event.preventDefault(), send())}>
      {showsDraft && (
        <section className="draft" aria-label="Draft" aria-busy={isDrafting}>
          <div className="scroller">
            <p className="text">{draft || "Drafting…"}</p>
          </div>
          <footer>
            {isDrafting
              ? (
                <button
                  key="stop"
                  type="button"
                  onClick={() => transport.stop(chat.id).catch(setError)}
                >
                  Stop
                </button>
              )
              : (
                <>
                  <button type="button" onClick={() => finishDraft(true)}>Use draft</button>
                  <button type="button" onClick={() => finishDraft(false)}>Dismiss</button>
                </>
              )}
          </footer>
        </section>
      )}
      <Problem error={error ?? chat.error} />
      <textarea
        aria-label="Your reply"
        placeholder="Write a reply"
        rows={1}
        maxLength={4000}
        enterKeyHint="send"
        value={text}
        onChange={({ target }) => type(target.value)}
        onKeyDown={sendOnEnter}
      />
      <button type="button" onClick={startDraft} disabled={isDrafting}>Draft</button>
      <button type="submit" className="primary">Send</button>
    </form>
  );
}

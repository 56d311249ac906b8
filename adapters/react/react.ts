/** The `react` package. Nothing else imports it. */
// @ts-types="npm:@types/react@^19.0.0"
export {
  useCallback,
  useEffect,
  useMemo,
  useRef,
  useState,
  useSyncExternalStore,
} from "npm:react@^19.0.0";
